# The recipe of Su et al., as a baseline. What isn't set here is as in laptop.yaml.
augment:
  rewrites: 1
  max_pairs: 3
  span_questions: 1
  probes: 0
train:
  method: paper
  rank: 2
  alpha: 32
  learning_rate: 0.0003
  batch_size: 1
  passes: 2
  max_rounds: 1
ask:
  retriever: bm25
  k: 3
  compose: sum
  combine_strength: 1
