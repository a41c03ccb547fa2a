# Models that bake on two CPU cores. docs/configuration.md explains each key.
chunking:
  method: content
  words: 100
base:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
augment:
  model: google/flan-t5-base
  method: auto
  questions: 16
  rewrites: 1
  temperature: 1.0
  top_p: 0.95
  prompts:
    question: |-
      Generate a question about this text.
      Topic: {title}
      Text: {text}
    answer: |-
      Answer the question from the text.
      Text: {text}
      Question: {question}
    pairs: |-
      Topic: {title}
      Text: {text}

      Write {count} different questions that this text answers. Cover every fact in it.
      Each question names its subject, so that it makes sense without the text.
      Each answer is a few words copied exactly from the text.
      Write nothing but lines of this form:
      Q: question
      A: answer
    rewrite: |-
      {text}

      Write this again with the same meaning, in different words.
train:
  rank: 4
  alpha: 32
  learning_rate: 0.002
  batch_size: 4
  passes: 4
  target_recall: 0.85
  max_rounds: 3
  seed: 0
embed:
  model: sentence-transformers/all-MiniLM-L6-v2
