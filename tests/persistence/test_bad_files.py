"""A damaged, foreign or newer file gets an error that names the cause, and saving is atomic."""

import copy
import json
import pickle
from pathlib import Path

import jsonschema_rs
import pytest
from saved_model_cases import CASES, create_new_data, fit_case

import steadfit as sf
from steadfit.persistence.document import SCHEMA_PATH

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")


@pytest.fixture
def path(tmp_path):
    fit_case("glm").save(tmp_path / "model.json")
    return tmp_path / "model.json"


def edit_document(path, **entries):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | entries))


def test_schema_is_valid():
    jsonschema_rs.meta.validate(json.loads(SCHEMA_PATH.read_bytes()))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"a,b\n1,2\n", "not a saved model: it is not JSON"),
        (b"\xff\x00\x81binary", "not a saved model: it is not JSON"),
        (pickle.dumps({"a": 1}), "it is a pickle"),
        (b'{"params": {"x": 1}}', "not by to_dict or --json"),
        (b"[1, 2]", "not a saved model"),
        (b'{"a":' * 100_000, "damaged"),
    ],
    ids=["empty", "CSV", "binary", "pickle", "other JSON", "array", "deep nesting"],
)
def test_foreign_file_is_named(content, cause, path):
    path.write_bytes(content)
    with pytest.raises(sf.SteadfitError, match=rf"Cannot load .*model\.json\. .*{cause}"):
        sf.load_model(path)


def test_missing_file_is_named(tmp_path):
    with pytest.raises(sf.SteadfitError, match=r"absent\.json\. It cannot be opened"):
        sf.load_model(tmp_path / "absent.json")


def test_newer_version_is_reported_before_any_other_fault(path):
    edit_document(path, format_version=2, fits="a new structure")
    with pytest.raises(sf.SteadfitError, match=r"format version 2, .* Upgrade steadfit"):
        sf.load_model(path)


def test_truncation_is_detected(path):
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(sf.SteadfitError, match="damaged: it is truncated"):
        sf.load_model(path)


def test_changed_digit_is_detected(path):
    estimate = repr(float(fit_case("glm").params.iloc[1]))
    path.write_text(path.read_text("utf-8").replace(estimate, f"{estimate[:4]}1"), "utf-8")
    with pytest.raises(sf.SteadfitError, match="checksum does not match"):
        sf.load_model(path)


def test_reformatted_file_loads(path):
    text = json.dumps(json.loads(path.read_bytes()), indent=8, sort_keys=True)
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    new = create_new_data()
    assert sf.load_model(path).predict(new).equals(fit_case("glm").predict(new))


def test_unknown_function_is_refused_with_its_location(path):
    edit_document(path, checksum=None)
    path.write_text(path.read_text().replace('["log", ["column", "a"]]', '["eval", "1 + 1"]'))
    with pytest.raises(sf.SteadfitError, match="at /fits/0/predictor/design/covariates/0/source"):
        sf.load_model(path)


def iterate_containers(value):
    """Yield each object and array in `value`, visiting only the last element of an array."""
    if isinstance(value, dict | list) and value:
        yield value
        for item in value.values() if isinstance(value, dict) else value[-1:]:
            yield from iterate_containers(item)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if name == case.model])
def test_inconsistent_file_without_checksum_never_causes_another_exception(name, path):
    fit_case(name).save(path)
    document, new = json.loads(path.read_bytes()) | {"checksum": None}, create_new_data()[:8]
    error_count = 0
    for container in list(iterate_containers(document["fits"])):
        original = copy.copy(container)
        key = list(container)[-1] if isinstance(container, dict) else -1
        for replacement in ("deleted", 9999):
            if replacement == "deleted":
                del container[key]
            else:
                container[key] = replacement
            path.write_text(json.dumps(document))
            try:
                sf.load_model(path).predict(new, **CASES[name].variants[1])
            except sf.SteadfitError:
                error_count += 1
            except RuntimeWarning:
                pass  # An absurd but consistent number may overflow.
            container.clear()
            (container.update if isinstance(container, dict) else container.extend)(original)
    assert error_count > 10


def test_failed_save_keeps_the_old_file(path, monkeypatch):
    def fail(*arguments):
        raise OSError(28, "No space left on device")

    content = path.read_bytes()
    monkeypatch.setattr(Path, "replace", fail)
    with pytest.raises(sf.SteadfitError, match="No space left"):
        fit_case("lm").save(path)
    assert path.read_bytes() == content
    assert list(path.parent.iterdir()) == [path]
