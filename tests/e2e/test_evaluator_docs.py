import pytest

from tests.support.docs import examples

PAGES = ("configuration.md", "evaluators.md", "rules.md", "privacy.md")


@pytest.mark.parametrize("example", [example for page in PAGES for example in examples(page)], ids=str)
def test_the_example_works(example, tmp_path):
    example.run(tmp_path)
