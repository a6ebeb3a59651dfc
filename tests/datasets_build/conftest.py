from tests.fake_hub import hub, load_hub_dataset
from tests.loopback import web

__all__ = ["hub", "load_hub_dataset", "web"]
