"""Settings that keep a Ray for tests or benchmarks on loopback."""

from pathlib import Path


def ray_environment(home: Path) -> dict[str, str]:
    """Set these and unset RAY_ADDRESS. Without the file, Ray asks the cloud metadata addresses."""
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return {
        "HOME": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
