"""Summaries of scores."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "summaries",
        sa.Column("width_ms", sa.BigInteger(), nullable=False),
        sa.Column("at_ms", sa.BigInteger(), nullable=False),
        sa.Column("series_id", sa.BigInteger(), nullable=False),
        sa.Column("updated_ms", sa.BigInteger(), nullable=False),
        sa.Column("rollup", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("width_ms", "at_ms", "series_id", name=op.f("summaries_pkey")),
    )
