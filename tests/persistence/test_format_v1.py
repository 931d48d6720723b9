"""Files in format version 1 open and predict as they did when the format was fixed.

NEVER regenerate or edit anything in `format_v1/`: those files stand for the models that users have
saved. If a test here fails, the loader has broken them. A new format gets a new directory.

`expected.json` has the fits' own predictions for the rows of `rows.csv`, by model and options.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import steadfit as sf
from steadfit.persistence.document import SCHEMA_PATH

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")
DIRECTORY = Path(__file__).with_name("format_v1")
EXPECTED = json.loads((DIRECTORY / "expected.json").read_bytes())
ROWS = pd.read_csv(DIRECTORY / "rows.csv")
FROZEN_DIGEST = "7d35308e324e58870e0800b6e324d3c399f9a7849a6ce39e0be073142f20980d"


@pytest.mark.parametrize("name", EXPECTED)
def test_committed_file_gives_its_recorded_predictions(name):
    model = sf.load_model(DIRECTORY / f"{name}.json")
    for record in EXPECTED[name]:
        actual = pd.DataFrame(getattr(model, record["method"])(ROWS, **record["options"]))
        assert list(actual) == list(record["columns"])
        for column, values in record["columns"].items():
            np.testing.assert_allclose(actual[column], np.array(values, float), 1e-9, 1e-11)


def test_every_predictor_type_has_a_file():
    schema = json.loads(SCHEMA_PATH.read_bytes())
    documents = (json.loads((DIRECTORY / f"{name}.json").read_bytes()) for name in EXPECTED)
    types = {document["fits"][0]["predictor"]["type"] for document in documents}
    assert types == set(schema["$defs"]["predictor"]["properties"]["type"]["enum"])


def test_files_and_schema_are_unchanged():
    paths = [SCHEMA_PATH, *sorted(DIRECTORY.iterdir(), key=lambda path: path.name)]
    content = b"".join(path.read_bytes() for path in paths).replace(b"\r\n", b"\n")
    assert hashlib.sha256(content).hexdigest() == FROZEN_DIGEST
