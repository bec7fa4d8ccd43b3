"""For each study but `correlation` and `tour`: options that make it tiny, and the figures that it then gives."""

TINY = {
    "fol-distribution": ({}, {"R1"}),
    "selection": ({"shares": 0.1, "repeats": 1, "pools": "fgsm+pgd,dlfuzz"}, {"R2 fgsm+pgd", "R2 dlfuzz"}),
    "fuzzers": (
        {"times": 0.2, "seeds": 4, "features": "lenet4@mnist", "filter_fgsm": True},
        {"R3", "R3 cases", "C2", "G2", "G2 equal"},
    ),
    "cross-robustness": ({"epochs": 1}, {"R2b", "C3"}),
    "growth": ({"steps": 2}, {"C2a", "C2b"}),
    "nested-sets": ({"sets": 2, "added": 5}, {"C1", "C1 coverage", "C1 metrics"}),
    "transfer": ({"epochs": 2, "repeats": 1, "filter_fgsm": True}, {"G1"}),
    "augmentation": ({"seeds": 12, "epochs": 1, "features": "lenet4@mnist"}, {"G3", "G3 epochs", "G3 equal"}),
    "prioritisation": ({"repeats": 1}, {"APFD", "APFD picks", "APFD curve"}),
    "fresh-selection": ({"repeats": 1, "efforts": 0.1}, {"Open"}),
}
