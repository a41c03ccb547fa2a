# Larger models, for a GPU. What isn't set here is as in laptop-2.yaml.
base:
  model: Qwen/Qwen2.5-1.5B-Instruct
augment:
  model: Qwen/Qwen2.5-7B-Instruct
  questions: 8
train:
  learning_rate: 0.001
  target_recall: 0.85
  max_rounds: 3
