# The recipe of Su et al., as a baseline, with models that bake on two CPU cores.
# docs/configuration.md explains each key.
chunking:
  method: content
  words: 100
base:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
augment:
  model: google/flan-t5-base
  method: auto
  questions: 16
  span_questions: 1
  probes: 0
  rewrites: 1
  temperature: 0.8
  top_p: 0.95
  max_pairs: 3
  prompts:
    span: |-
      {title}:
      {text}

      Answer: {answer}

      What is the question?
    question: |-
      Generate a question about this text.
      Topic: {title}
      Text: {text}
    answer: |-
      Answer the question from the text.
      Text: {text}
      Question: {question}
    pairs: |-
      Write {count} different questions about the text below, each followed by its answer.
      Cover every fact. Each question names its subject, so that it makes sense without the text.
      Each answer is a few words copied exactly from the text.

      For example, for the text "The Alder Bridge opened in 1904 and crosses the Teme.", write:
      Q: When did the Alder Bridge open?
      A: 1904
      Q: Which river does the Alder Bridge cross?
      A: the Teme

      Topic: {title}
      Text: {text}

      Now write the questions and answers for this text, in the same form, starting with "Q:".
    rewrite: |-
      {text}

      Write this again with the same meaning, in different words.
train:
  rank: 2
  alpha: 32
  learning_rate: 0.0003
  batch_size: 1
  passes: 2
  target_recall: 0.85
  max_rounds: 1
  seed: 0
  method: paper
embed:
  model: sentence-transformers/all-MiniLM-L6-v2
ask:
  retriever: bm25
  combine_strength: 1
  k: 3
  compose: sum
