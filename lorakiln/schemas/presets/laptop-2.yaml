# The default for new stores, on a CPU. What isn't set here is as in laptop.yaml.
chunking:
  method: structure
augment:
  varied: true
  span_questions: 2
  prompts:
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
train:
  recite: true
  target_recall: 0.7
  max_rounds: 2
ask:
  reader: deepset/tinyroberta-squad2
  second_reader: google/flan-t5-base
  min_relevance: 0.12
  min_probe_recall: 0  # the reader checks each answer instead
  max_tokens: 256
