# The default for new stores: models that bake on two CPU cores.
# docs/configuration.md explains each key.
chunking:
  method: blocks
  words: 100
base:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
augment:
  model: google/flan-t5-base
  method: auto
  questions: 16
  span_questions: 2
  min_span_letters: 8
  probes: 3
  rewrites: 0
  temperature: 0.8
  top_p: 0.95
  varied: true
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
      Write {count} different questions that a reader of the text below might ask, each followed by its answer.
      Mix the kinds that the text can answer: facts, how to do something, why, yes or no, lists,
      comparisons, a summary, and bare keywords as typed into a search box. Vary the wording.
      Each question names its subject, so that it makes sense without the text.
      A fact takes a few words. Other answers take a sentence, the steps, a table's row or a code block.
      Copy commands, options, names and numbers exactly. Use only what the text says.

      For example, for the text "Run `tide sync --all` to update every gauge. It needs no login.", write:
      Q: How do I update all my gauges?
      A: Run `tide sync --all`.
      Q: Must I log in to sync the gauges?
      A: No. It needs no login.

      Topic: {title}
      Text: {text}

      Now write the questions and answers for this text, in the same form, starting with "Q:".
    rewrite: |-
      {text}

      Write this again with the same meaning, in different words.
train:
  rank: 4
  alpha: 32
  learning_rate: 0.002
  momentum: 0.5
  batch_size: 4
  group_by_prefix: true
  fitted: 0.5
  passes: 4
  target_recall: 0.7
  max_rounds: 2
  seed: 0
  recite: true
embed:
  model: sentence-transformers/all-MiniLM-L6-v2
ask:
  retriever: hybrid
  combine_strength: 0.5
  reader: deepset/tinyroberta-squad2
  second_reader: google/flan-t5-large
  min_relevance: 0.12
  min_probe_recall: 0  # the reader checks each answer instead
  max_tokens: 512
