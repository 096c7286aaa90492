"""The public files that vmrlib reads: from `VMRLIB_DATA` if it is set, otherwise downloaded and checked."""

import logging
import os
import tomllib
from pathlib import Path

from vmrlib.errors import VmrlibError
from vmrlib.files import cache_folder

TIMEOUT_S = 30

CATALOG = tomllib.loads(Path(__file__).with_name("catalog.toml").read_text(encoding="utf-8"))
# By folder and file. A data set has a folder of its own name.
SHA256 = {name: entry["sha256"] for name, entry in CATALOG["datasets"].items()} | {
    folder: {name: entry["sha256"] for name, entry in files.items()}
    for folder, files in CATALOG.items()
    if folder != "datasets"
}


def url_of(folder: str, name: str) -> str:
    """The file's address, pinned to a commit."""
    dataset = CATALOG["datasets"].get(folder)
    return f"{dataset['url']}/{name}" if dataset else CATALOG[folder][name]["url"]


def fetch(folder: str, name: str) -> Path:
    """The local path of one of the files in `SHA256`. `VMRLIB_DATA` is only ever read."""
    import pooch  # slow to import, and scoring a user's own files never needs it

    url, sha256 = url_of(folder, name), SHA256[folder][name]
    if root := os.environ.get("VMRLIB_DATA"):
        path = Path(root, folder, name).expanduser()
        if not path.is_file():
            raise VmrlibError(f"{path} is missing: save {url} there, or unset VMRLIB_DATA to download it")
        if pooch.file_hash(path) != sha256:
            logging.getLogger(__name__).warning("%s differs from %s, so scores may too", path, url)
        return path

    cache = cache_folder()
    pooch.get_logger().setLevel(logging.WARNING)  # its notices would put local paths in the notebooks
    try:
        downloader = pooch.HTTPDownloader(timeout=TIMEOUT_S)
        return Path(pooch.retrieve(url, f"sha256:{sha256}", name, cache / folder, downloader=downloader))
    except OSError as error:  # which the errors of `requests` all are
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"HTTP {status}" if status else error.strerror or type(error).__name__
    except ValueError:
        cause = "its SHA-256 is not the pinned one"
    raise VmrlibError(
        f"could not download {url} to {cache} ({cause}); try again, or save it as DIR/{folder}/{name} "
        "and set VMRLIB_DATA=DIR"
    )
