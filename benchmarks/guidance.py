"""Does a fuzzer's guidance do anything? Each runs for the same time with it and without, on the same seeds.

python benchmarks/guidance.py [SECONDS [FUZZER ...]]
"""

import sys
import tempfile

import faultlens

FUZZERS = ("fol-fuzz", "deepxplore", "dlfuzz", "adapt", "deephunter", "cagfuzz")

if __name__ == "__main__":
    seconds = float(sys.argv[1]) if len(sys.argv) > 1 else 15
    print("| Fuzzer | Guidance | Failures | Seeds broken | Pairs | Mutants | Coverage |\n|" + " --- |" * 7)
    for fuzzer in sys.argv[2:] or FUZZERS:
        for guided in (True, False):
            with tempfile.TemporaryDirectory() as workspace:
                flags = {"method": fuzzer, "seconds": seconds, "workspace": workspace}
                found = faultlens.generate(options={"guided": guided}, **flags).summary
            search = found["fuzzing"]
            cells = (
                fuzzer, "on" if guided else "off", f"{found['cases']:,}", f"{found['broken']['count']:,}",
                found["confusion_pairs"], f"{search['mutants']:,}", f"{search['coverage']:.1%}",
            )  # fmt: skip
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)
