"""The index of scores leads with the score, so that any filter can walk it in order."""

from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.drop_index("records_by_score", "records")
    op.create_index("records_by_score", "records", ["ppm", "end_ms", "id", "series_id", "level"])
