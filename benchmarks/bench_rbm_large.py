"""A 784x500 RBM on 60,000 rows: time, memory and held-out log likelihood. The rows are distorted digits."""

import resource
import warnings

import numpy as np
from scipy import ndimage
from sklearn.datasets import load_digits

import foes_bayes as fb
from benchmarks.harness import report_metric, time_call


def generate_images(originals, image_count, rng):
    """Enlarge the 8x8 digits to 28x28, then shift them and binarise them at random thresholds."""
    enlarged_images = np.pad(ndimage.zoom(originals, (1, 3, 3), order=1), ((0, 0), (4, 4), (4, 4)))
    distortions = zip(
        rng.integers(len(enlarged_images), size=image_count),
        *rng.integers(5, size=(2, image_count)),
        rng.uniform(6, 11, image_count),
        strict=True,
    )
    return np.array(
        [enlarged_images[k, i : i + 28, j : j + 28].ravel() > threshold for k, i, j, threshold in distortions]
    )


def main(data_directory):
    warnings.simplefilter("ignore", fb.Notice)
    rng, digits = np.random.default_rng(0), load_digits().images
    train = generate_images(digits[:1500], 60_000, rng).astype(float)
    test = generate_images(digits[1500:], 2000, rng)
    pixel_probabilities = (train.sum(axis=0) + 1) / (len(train) + 2)
    report_metric(
        "held-out log likelihood of independent pixels",
        np.log(np.where(test, pixel_probabilities, 1 - pixel_probabilities)).sum(1).mean(),
        "per row",
    )

    model = fb.RBMModel(train, 500)
    mode, seconds, _ = time_call(lambda: model.fit(method="map", random_seed=1, progressbar=False))
    report_metric("MAP fit", seconds, "CPU s")
    try:
        scores, seconds, _ = time_call(lambda: model.score(mode, test))
        report_metric("  held-out log likelihood, with annealed log Z", scores.mean(), "per row")
        report_metric("  scoring", seconds, "CPU s")
    except fb.AccuracyError as error:
        log_weight = next(model.distributions(mode)).log_weight(2 * test - 1).mean()
        report_metric(
            "  MISSED: annealing did not converge; its estimate", log_weight - error.partial.value, "per row"
        )
    idata, seconds, _ = time_call(lambda: model.fit(random_seed=1, progressbar=False))
    report_metric(
        f"default fit, by Langevin dynamics (storing {idata.posterior.sizes['draw']} draws a chain)",
        seconds,
        "CPU s",
    )
    report_metric(
        "peak memory, with the table held as doubles",
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "MB",
        max_target=2000,
    )
