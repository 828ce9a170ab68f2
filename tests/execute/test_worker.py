import subprocess
import sys


def test_what_a_worker_hides_from_keras_is_there_for_the_user(tmp_path):
    (tmp_path / "library.py").write_text(
        "try:\n    from scipy import signal\nexcept ImportError:\n    signal = None"
    )
    program = (
        "from hpo.execute.worker import _import_quickly; _import_quickly('library');"
        "import library; from scipy import signal; print(library.signal, signal.convolve([1, 2], [3]))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
        == "None [3 6]\n"
    )
