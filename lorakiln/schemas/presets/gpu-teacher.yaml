# teacher's counterpart for a GPU, with larger models.
# docs/configuration.md explains each key.
chunking:
  method: blocks
  words: 100
base:
  model: Qwen/Qwen2.5-1.5B-Instruct
augment:
  model: Qwen/Qwen2.5-7B-Instruct
  method: auto
  passage_pairs: 120
  judge: google/flan-t5-base
  judge_revision: 7bcac572ce56db69c1ea7c8af255c5d7c9672fc2
  questions: 8
  span_questions: 2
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
      Write {count} different questions about the text below, each with its answer. They teach the text to a
      small model, which must then answer people who have never seen it.

      - Cover every fact, and every cell of any table. Go over the whole text several times, and ask for each
        fact from several angles, also in reverse.
      - Use your own words, not the text's. Mix short and long, formal and sloppy wordings, synonyms, bare
        keywords as typed into a search box, and a few typos. Ask how and why where the text says so.
      - Each question names its subject, and never mentions "the text".
      - Give the shortest complete answer, with its unit, on one line. Copy names, numbers and commands
        exactly, and give a fact the same answer each time. Use only what the text says.
      - One question in eight is answered just "Yes" or "No", half of them "No".
      - One in twelve is a near miss: it looks answerable, but swaps a name, number, relation or negation, so
        that the text doesn't answer it. Its answer is exactly "Not stated".

      For example, for "The Alder Bridge, designed by Edith Marsh, is 62 metres long. It opened in 1904.":
      Q: Who was the architect of the Alder Bridge?
      A: Edith Marsh
      Q: alder bridge length
      A: 62 metres
      Q: Could people cross the Alder Bridge in 1900?
      A: No
      Q: How wide is the Alder Bridge?
      A: Not stated

      Topic: {title}
      Text: {text}

      Write only the questions and answers for this text, in that form: a line "Q:", then a line "A:".
    more: |-
      These questions are taken:
      {questions}

      Repeat none of them. First ask for the facts and cells that they miss, then for the others in new words.
      Follow each "Q:" line with its "A:" line.
    rewrite: |-
      {text}

      Write this again with the same meaning, in different words.
train:
  rank: 4
  alpha: 32
  learning_rate: 0.001
  momentum: 0.5
  batch_size: 4
  group_by_prefix: true
  fitted: 0.5
  passes: 8
  target_recall: 0.95
  max_rounds: 3
  seed: 0
  vary_questions: true
embed:
  model: sentence-transformers/all-MiniLM-L6-v2
ask:
  retriever: hybrid
  combine_strength: 0.5
  reader: deepset/tinyroberta-squad2
  second_reader: google/flan-t5-large
  generative_reader: Qwen/Qwen2.5-1.5B-Instruct
  min_relevance: 0.12
  min_probe_recall: 0  # each answer is checked instead
  min_adapter_confidence: 0.8
  max_tokens: 512
