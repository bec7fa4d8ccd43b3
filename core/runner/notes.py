"""Warnings that follow from how the model and the data were read."""

from faultlens.core.runner.inputs import Inputs

_OUTPUT_NOTES = {
    "softmax": "The model ends in a softmax, which hides gradients, so the scores before it are used. Nothing to fix.",
    "sigmoid": "The model ends in a sigmoid, which hides gradients, so the scores before it are used. Nothing to fix.",
    "log-probabilities": "The model returns log-probabilities (log-softmax), which serve as logits. Nothing to fix.",
    "probabilities": (
        "The model returns probabilities, as from a softmax, so their logarithms are used. Where one rounds to zero, "
        "attacks lose their way: return logits if you can."
    ),
}


def reading_notes(inputs: Inputs) -> list[str]:
    if not inputs.has_data:
        return []
    data = inputs.data
    notes = list(data.notes)
    if len(data.skipped) == 1:
        notes.append(f"1 file was skipped: {data.skipped[0]}.")
    elif data.skipped:
        notes.append(f"{len(data.skipped):,} files were skipped, such as {data.skipped[0]}. `check` lists them all.")
    if data.only_training and inputs.request.split == "test" and inputs.request.study not in ("harden", "train"):
        notes.append(f"{data.name} has no test or val images, so its training images are measured.")
    if not inputs.has_model:
        return notes
    info = inputs.model.info
    notes += info.notes
    if not data.labelled:
        notes.append(
            "These images have no labels, so the model's own answers stand in for them. The figures count changed "
            "predictions, not accuracy."
        )
    if 0 < len(data.written_labels) < len(info.classes) and not inputs.plan.classes and not data.classes[0].isdigit():
        notes.append(
            f"The data names {len(data.classes)} classes and the model has {len(info.classes)}, so the alphabetical "
            "order may not be the model's. Give all names as --classes."
        )
    if info.output != "logits":
        notes.append(_OUTPUT_NOTES[info.output])
    if info.passes > 1:
        notes.append(
            f"The model is random even in eval mode, so every answer and gradient is the mean of {info.passes} "
            "passes. Figures will vary, and may overstate its robustness. Is dropout or an augmentation left on?"
        )
    return notes
