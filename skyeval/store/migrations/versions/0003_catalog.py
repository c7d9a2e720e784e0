"""Changes to evaluators and rules."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "catalog_changes",
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("definition", sa.Text()),
        sa.Column("pinned_version", sa.Text()),
        sa.Column("enabled", sa.Boolean()),
        sa.PrimaryKeyConstraint("kind", "name", name=op.f("catalog_changes_pkey")),
    )
