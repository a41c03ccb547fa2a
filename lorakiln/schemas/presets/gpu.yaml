# Larger models, for a GPU. What isn't set here is as in laptop.yaml.
base:
  model: Qwen/Qwen2.5-1.5B-Instruct
augment:
  model: Qwen/Qwen2.5-7B-Instruct
  questions: 8
  rewrites: 1
train:
  learning_rate: 0.001
