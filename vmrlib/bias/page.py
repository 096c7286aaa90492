"""An audit as one HTML page that needs no network and no scripts: `vmrlib audit --report`."""

import base64
import io
from collections.abc import Mapping
from typing import Any

import jinja2
import numpy as np
from matplotlib import colormaps
from matplotlib.image import imsave

from vmrlib.bias import wording
from vmrlib.bias.density import as_square, density
from vmrlib.bias.findings import Audit
from vmrlib.bias.ratio import candidate_density
from vmrlib.data.annotations import Annotations
from vmrlib.data.readers import dirty_rows
from vmrlib.metrics import HEADLINE_METRICS, MIN_VIDEOS
from vmrlib.spans import candidate_sets
from vmrlib.version import VERSION

EXAMPLES = 2
_COLOURS = colormaps["YlGnBu"]  # pale where there is nothing, which suits print


def render(audit: Audit, files: Mapping[str, str]) -> str:
    """The page. `files` names what was read, by role. Users' text is escaped, and enters no image."""
    splits = {"Training": audit.train, "Test": audit.test}
    densities = {
        "Training moments": density(audit.train.moments),
        "Test moments": density(audit.test.moments),
        f"Candidates: {audit.candidates}": candidate_density(candidate_sets()[audit.candidates]),
    }
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("vmrlib.bias", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "n": "{:,}".format,
        "exact": lambda value: str(value).removesuffix(".0"),  # rounding could hide a fault
        "score": lambda value: f"{value:z.1f}".replace("-", "−"),
        "signed": lambda value: f"{value:+z.1f}".replace("-", "−"),
    }
    pages.tests["nan"] = lambda value: np.isnan(value)
    found = audit.as_dict()
    return pages.get_template("page.html.jinja").render(
        found,
        found=found,
        wording=wording,
        audit=audit,
        files=files,
        densities={title: _density_image(probabilities) for title, probabilities in densities.items()},
        colour_bar=_png(np.linspace(0, 1, 64)[None]),
        examples=[(name, split, _dirt_examples(split)) for name, split in splits.items()],
        metrics=HEADLINE_METRICS,
        min_videos=MIN_VIDEOS,
        version=VERSION,
    )


def _density_image(probabilities: np.ndarray) -> dict[str, Any]:
    peak = probabilities.max()
    return {"png": _png(as_square(probabilities / peak).T), "peak": peak * len(probabilities)}


def _png(fractions: np.ndarray) -> str:
    content = io.BytesIO()
    imsave(content, fractions, vmin=0, vmax=1, cmap=_COLOURS, origin="lower")
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()


def _dirt_examples(split: Annotations) -> dict[str, np.ndarray]:
    """Rows with each kind of fault, furthest past their video first: many overshoot only by rounding."""
    overshoot_s = np.fmax.reduce(split.windows_s[..., 1] - split.duration_s[:, None], axis=1, initial=0)
    order = np.argsort(-overshoot_s, kind="stable")
    return {kind: order[rows[order]][:EXAMPLES] for kind, rows in dirty_rows(split).items()}
