"""The configuration in force."""

from skyeval.model import PPM
from skyeval.rules.masking import Masker
from skyeval.rules.rulebook import Rulebook
from skyeval.settings.environment import Settings
from skyeval.settings.file import load_config
from skyeval.store import memory
from skyeval.store.database import Database


class Catalog:
    """The attributes are replaced when the configuration changes, so read them anew for each use."""

    def __init__(self, settings: Settings, secret: bytes) -> None:
        self.config = load_config(settings.config)
        self.masker = Masker(self.config.privacy, secret, self.config.evaluators.values())
        self.rulebook = Rulebook(self.config, settings.sample_rate / PPM, self.masker.identity)

    @classmethod
    async def open(cls, settings: Settings, database: Database) -> "Catalog":
        return cls(settings, await database.write(memory.secret))
