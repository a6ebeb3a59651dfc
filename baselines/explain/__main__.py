from baselines.explain import app
from datasets_build.utils.console import run_app

run_app(app)
