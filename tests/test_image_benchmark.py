import subprocess
import sys

from benchmarks.images.photos import make_photos
from tests.support import ROOT


def test_the_image_benchmark_checks_and_measures_a_folder_of_photographs(tmp_path):
    make_photos(tmp_path, 70)
    command = [sys.executable, "-m", "benchmarks.images", "--photos", tmp_path, "--rounds", "1"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("64 photographs")
    assert done.stdout.count("| shardfmt, ") == 4 * 3 + 1
