import json

import pytest

from skyeval.model import Gather, Kind, Reason
from skyeval.rules.filters import Filters
from skyeval.rules.masking import Masker
from skyeval.rules.rulebook import Rulebook
from skyeval.rules.sampling import kept, position
from skyeval.settings.filters import checked
from skyeval.settings.privacy import Privacy
from tests.rules.calls import call_of

AT_20_PERCENT, AT_65_PERCENT = "a" * 32, "4bf92f3577b34da6a3ce929d0e0e4736"


def names(plan):
    return [[evaluator.name for evaluator in job.evaluators] for job in plan.jobs]


def test_sampling_agrees_with_skywalking():
    assert (position(AT_20_PERCENT), position(AT_65_PERCENT)) == (204525, 650807)
    assert [kept(AT_20_PERCENT, rate) for rate in (0, 0.204525, 0.204526, 1)] == [False, False, True, True]


FILTERS = {
    'service == "shop" && model.startsWith("gpt")': True,
    "service in ['a', 'b'] || operation == 'chat'": False,
    'attributes["app.tier"] == "gold"': True,
    'attributes["absent"] != "free"': True,
    'attributes.absent == "" && !has(attributes.absent) && !("absent" in attributes)': True,
    '"app.tier" in attributes': True,
    "int(attributes.turn) >= 3 // a comment": True,
    "int(attributes.absent) < 3": False,
    "!(int(attributes.absent) < 3)": False,
    'attributes.exists(key, key.startsWith("app."))': True,
    'model.matches(r"^gpt-\\d") && !service.matches("^gpt")': True,
    'attributes["app.tier"].matches("^g.ld$")': True,
    'attributes.absent.matches("x")': False,
    '["x"].exists(model, model.matches("gpt"))': False,
    'model.upperAscii().matches("^GPT")': True,
    "endpoint == \"attributes['user']\"": True,
    'user == "Ann@example.com"': True,
    'user == "bob@example.com"': False,
    "": True,
}


def test_filters_give_the_same_alone_together_and_again():
    masker = Masker(Privacy(), b"secret")
    attributes = {"app.tier": "gold", "turn": "3"}
    call = masker.mask(call_of(attributes=attributes, user="ann@example.com", endpoint="attributes['user']"))
    alone = {text: Filters([checked(text)], masker.identity).matching(call) == [0] for text in FILTERS}
    assert alone == FILTERS
    together = Filters([*FILTERS] * 5, masker.identity)
    wanted = [at for at, matches in enumerate([*FILTERS.values()] * 5) if matches]
    for _ in range(2):
        assert together.matching(call) == wanted
        assert 0 not in together.matching(call_of(service="other"))


def test_long_filters_still_run():
    text = checked(f"service in {json.dumps([*map(str, range(550)), 'shop'])}")
    assert Filters([text] * 30).matching(call_of()) == list(range(30))


def test_tasks_and_rules_share_a_request_for_each_judge(config_of):
    rulebook = Rulebook(
        config_of("""
        judges: {cheap: {model: small}}
        tasks: [relevance, valid-json]
        evaluators: [{name: Cheap, use: toxicity, judge: cheap}, {use: conciseness, enabled: false}]
        rules:
          - name: shop
            filter: service == "shop"
            evaluators: [Cheap, relevance, toxicity, conciseness]
            priority: 5
          - {name: off, evaluators: completeness, enabled: false}
        """)
    )
    plan = rulebook.plan(call_of())
    assert names(plan) == [["Cheap"], ["relevance", "toxicity"], ["valid-json"]]
    assert [job.priority for job in plan.jobs] == [5, 5, 0]
    assert names(rulebook.plan(call_of(service="other"))) == [["relevance"], ["valid-json"]]
    assert rulebook.plan(call_of(kind=Kind.TOOL)).reason is Reason.NO_RULE


def test_each_evaluator_carries_the_rate_that_it_was_drawn_at(config_of):
    config = config_of("""
        tasks: [relevance]
        rules:
          - {name: a, evaluators: [toxicity, conciseness], sample-rate: 30%}
          - {name: b, evaluators: [conciseness], sample-rate: 0.5}
    """)
    (job,) = Rulebook(config).plan(call_of(trace=AT_20_PERCENT)).jobs
    assert (job.sample_rate, job.rates) == (1, {"toxicity": 0.3, "conciseness": 0.5})
    assert names(Rulebook(config).plan(call_of(trace=AT_65_PERCENT))) == [["relevance"]]
    (job,) = Rulebook(config, 0.4).plan(call_of(trace=AT_20_PERCENT)).jobs
    assert (job.sample_rate, job.rates) == (0.4, {"toxicity": 0.3})
    assert Rulebook(config, 0.4).plan(call_of(trace=AT_65_PERCENT)).reason is Reason.SAMPLED_OUT


def test_a_mapped_answer_does_not_change_what_other_evaluators_see(config_of):
    config = config_of("""
        tasks: [relevance]
        evaluators:
          - {name: Brand, valueType: BOOLEAN, instruction: "{{voice}} {{service}} {{attributes.a.b}}?"}
        rules:
          - name: inner
            evaluators: [toxicity]
            variables: {output: {from: output, path: reply.text}}
          - name: brand
            evaluators: [Brand]
            variables: {voice: 'attributes["voice"]', expected: attributes.absent}
    """)
    plan = Rulebook(config).plan(
        call_of(answer='{"reply": {"text": "Hi"}}', attributes={"voice": "calm", "a.b": "c"})
    )
    assert names(plan) == [["toxicity"], ["Brand", "relevance"]]
    assert [job.variables for job in plan.jobs] == [
        {"output": "Hi"},
        {"voice": "calm", "service": "shop", "attributes.a.b": "c"},
    ]


@pytest.mark.parametrize(
    ("enabled", "planned"),
    [("true", [["relevance"], ["valid-json", "Overall"]]), ("false", [["valid-json"]])],
)
def test_a_weighted_score_brings_its_parts_and_needs_them_all(config_of, enabled, planned):
    config = config_of(f"""
        evaluators: [{{use: relevance, enabled: {enabled}}}]
        tasks: [{{name: Overall, weights: {{relevance: 3, valid-json: 1}}}}]
    """)
    assert names(Rulebook(config).plan(call_of())) == planned


def test_scopes(config_of):
    rulebook = Rulebook(
        config_of("""
        rules:
          - {name: a, scope: trace, evaluators: relevance, filter: model == "gpt-4o", sample-rate: 0.5}
          - {name: b, scope: session, evaluators: user-frustration, quiet-seconds: 5, sample-rate: 0.5}
          - {name: c, scope: retrieval, evaluators: context-relevance}
        """)
    )
    tool = call_of(kind=Kind.TOOL, model="", trace=AT_20_PERCENT)
    assert rulebook.plan(tool).gather == (Gather(Kind.TRACE, AT_20_PERCENT, 30),)
    turn = {"trace": AT_65_PERCENT, "session": AT_20_PERCENT}
    assert rulebook.plan(call_of(**turn)).gather == (Gather(Kind.SESSION, AT_20_PERCENT, 5),)
    whole = rulebook.plan(call_of(kind=Kind.SESSION, **turn))
    assert (names(whole), whole.gather) == ([["user-frustration"]], ())
    assert names(rulebook.plan(call_of(kind=Kind.RETRIEVAL))) == [["context-relevance"]]
