import os


def pytest_configure(config):
    """Tests train in this process and then fork it, which torch refuses wherever it can see a GPU."""
    if "gpu" not in config.getoption("markexpr").replace("not gpu", ""):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
