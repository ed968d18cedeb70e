# The small ViLBERT, fine-tuned to classify an item with its caption
base: vilbert
validation_subset: null
stages:
  - {task: pretraining, epochs: 3}
  - {task: captioned-classification, epochs: 20}
