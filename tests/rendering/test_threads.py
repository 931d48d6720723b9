"""Reports and plots made in several threads at once."""

import io
from concurrent.futures import ThreadPoolExecutor

import matplotlib

import steadfit as sf
from steadfit.rendering.canvas import StandaloneFigure, save_figure


def test_threads_write_identical_files_and_leave_the_settings_unchanged(tmp_path):
    fit = sf.lm("Y ~ X1", sf.datasets.load("hbk"))

    def write_files(index):
        fit.report(tmp_path / f"{index}.html")
        stream = io.BytesIO()
        fit.plot().savefig(stream, format="png", dpi=40)
        return (tmp_path / f"{index}.html").read_bytes(), stream.getvalue()

    with matplotlib.rc_context({"savefig.bbox": "tight"}):
        expected, rc_params = write_files(0), matplotlib.rcParams.copy()
        with ThreadPoolExecutor(3) as pool:
            assert [files == expected for files in pool.map(write_files, [1, 2, 3])] == [True] * 3
        assert matplotlib.rcParams.copy() == rc_params


def test_a_setting_changed_during_a_save_is_not_reverted():
    figure = StandaloneFigure()
    figure.canvas.mpl_connect("draw_event", lambda _: matplotlib.rc("lines", linewidth=7))
    with matplotlib.rc_context():
        save_figure(figure, io.BytesIO(), "svg")
        assert matplotlib.rcParams["lines.linewidth"] == 7
