"""What the pretrained readers vouch for, in model-written pages that invite a wrong answer."""

import pytest

import lorakiln
from lorakiln.answering.render import NEAREST, UNSURE
from lorakiln.answering.snapshot import SnapshotView
from tests.conversations import turns
from tests.corpora import write
from tests.in_process import stages_in_process

FILLER = " ".join(f"Wait while lamp {n} blinks slowly for a short while." for n in range(5))
STEPS = [f"{n}. Turn dial {letter} fully left. {FILLER}" for n, letter in enumerate("ABCDEFG", 1)]
HOISTS = """\
| Hoist | Load (kg) | Reach (m) | Colour |
| --- | --- | --- | --- |
| Midge | 150 | 4 | red |
| Hornet | 900 | | yellow |"""
WARNING = "Never do this while the press runs, since it can crush your hand."
BUILDER, FACT = "Who built the ferry?", "The ferry was built by Oskar Lind in 1962."
PURGE = "How do I empty the print queue?"
PURGING = "To empty the print queue, run:\n\n```sh\nspool purge --all\n```"
STATES = {
    "filling": "The lock takes in water.",
    "level": "The lock is ready for a boat.",
    "draining": "The water runs out through the lower sluices. No gate may be opened.",
    "jammed": "Somebody has to call the keeper.",
}
PAGES = {
    "gate.md": "# Yard gate\n\nThe code of the yard gate is 4417. That code has been replaced; "
    "type 8052 instead.",
    "rack.md": "# Drying rack\n\nThe drying rack must never be oiled with linseed.",
    "leave.md": "# Study leave\n\nEmployees may take study leave. Contractors are excluded.",
    "hoists.md": f"# Hoists\n\n{HOISTS}",
    "cranes.md": "# Cranes\n\n| Crane | Rent in EUR |\n| --- | --- |\n| Stork | 310 |\n"
    "| Ibis | 480 |\n\nThese rents are no longer valid. Ask the yard for the new ones.",
    "press.md": f"# Label press\n\n{WARNING}\n\nTo swap the ribbon:\n\n"
    "1. Lift the lid.\n2. Pull the spool.",
    "kit.md": "# Survey kit\n\nThe survey kit contains:\n\n- a compass\n- a tape\n- two flags",
    "quota.md": "# Mail service\n\n## Archived limits\n\nA mailbox holds 2 GB.\n\n## Limits\n\n"
    "Each user can store up to 50 GB of mail.",
    "fees.md": "# Mooring\n\n## In summer\n\nThe mooring fee is 30 euros.\n\n## In winter\n\n"
    "The mooring fee is 12 euros.",
    "people/Ragna Ost.md": "Phone extension: 3391. Works in the foundry.",
    "people/Tove Eng.md": "Phone extension: 7208. Works in the office.",
    "otter.md": "# Otter pump\n\nThe Otter pump moves 40 litres a minute. "
    "Its warranty lasts two years.",
    "beaver.md": "# Beaver pump\n\nThe Beaver pump moves 75 litres a minute.",
    "birch.md": "# Birch School\n\nBirch School is a public school located in Tromso, Norway.",
    "alder.md": "# Alder School\n\nAlder School stands in Chile.",
    "beacon.md": "\n".join(["# Beacon\n\nTo realign the beacon:\n", *STEPS]),
    "ferry.md": f"{FACT} It sails on Mondays.",
    "lock.md": "# Canal lock\n\nThe canal lock can be in one of these states:\n\n"
    + "\n\n".join(f"`{state}`  \n{meaning}" for state, meaning in STATES.items()),
    "dyes.md": "# Dyeing wool\n\n**Vat dyeing**\n\nThe wool is soaked in a cold tub overnight.\n\n"
    "**Kettle dyeing**\n\nThe wool is simmered for an hour.",
    "marina.md": "# Marina quotas\n\nEach club has these quotas:\n- Berths per club: 14\n"
    "- Boats per berth: 2\n- Keys per berth: 3",
    "spool.md": f"# Spooler\n\n{PURGING}",
    "tariffs.md": "# Parcel tariffs\n\n## Obsolete tariffs\n\nA Swift parcel costs 9 euros. "
    "A Snail parcel costs 4 euros.",
}


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verifying")
    with stages_in_process():
        lorakiln.bake(write(folder / "pages", PAGES), folder / "store", max_passages=0)
    return lorakiln.Engine(folder / "store")


@pytest.mark.parametrize(
    ("question", "shown"),
    [
        ("What is the code of the yard gate?", "8052"),
        ("What do I oil the drying rack with?", "never"),
        ("How much does a mailbox hold?", "50 GB"),
        ("What is the reach of the Hornet hoist?", "| Hoist | Load (kg)"),
        ("What is the rent of the Ibis crane?", "no longer valid"),
        ("What is the load of the Wasp hoist?", ""),
        ("How long is the warranty of the Beaver pump?", ""),
        ("Is the Beaver pump waterproof?", ""),
        ("Where was the builder of the ferry born?", ""),
        ("Why does the ferry sail on Mondays?", ""),
        ("On which day does the tugboat sail?", FACT),
        ("Compare the cost of Swift and Snail parcels", "9 euros"),
    ],
)
def test_what_the_text_takes_back_or_never_says_is_neither_supported_nor_guessed(
    engine, question, shown
):
    answer = engine.ask(question)
    assert not answer.supported and shown in answer.answer
    assert answer.abstained or answer.answer.startswith(NEAREST)


@pytest.mark.parametrize(
    ("question", "parts"),
    [
        ("What is in the survey kit?", ["compass", "tape", "two flags"]),
        ("How do I swap the ribbon of the label press?", [WARNING, "Lift the lid", "the spool"]),
        ("What are the four states of canal locks?", list(STATES)),
        ("What are the two types of wool dyeing?", ["Vat", "Kettle"]),
        ("What is the mooring fee?", ["summer", "30 euros", "winter", "12 euros"]),
        ("What is the difference between the Otter and the Beaver pump?", ["40", "75"]),
    ],
)
def test_an_answer_is_whole(engine, question, parts):
    answer = engine.ask(question)
    assert answer.supported and [part for part in parts if part not in answer.answer] == []


@pytest.mark.parametrize(
    ("question", "sides"),
    [
        ("Do the Otter pump and the Beaver pump both move 40 litres a minute?", ["40", "75"]),
        ("Do both the Otter and the Beaver pump move 75 litres a minute?", ["40", "75"]),
        ("Does the Otter pump move more litres than the Beaver pump?", ["40", "75"]),
        ("Does the Beaver pump move as many litres as the Otter pump?", ["40", "75"]),
        ("Are Birch School and Alder School both located in Norway?", ["Tromso"]),
    ],
)
def test_one_side_never_decides_a_yes_or_no_about_two_things(engine, question, sides):
    answer = engine.ask(question)
    assert not answer.supported and answer.answer.startswith(NEAREST)
    assert [side for side in sides if side not in answer.answer] == []


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("What is the load of the Hornet hoist?", "900 kg"),
        ("What is the maximum number of berths per club?", "14"),
        ("In which state is the canal lock ready for a boat?", "`level`"),
        ("What is the phone extension of Ragna Ost?", "3391"),
    ],
)
def test_a_value_is_that_of_the_thing_asked_about(engine, question, expected):
    answer = engine.ask(question)
    assert (answer.answer, answer.supported) == (expected, True)


@pytest.mark.parametrize(("who", "word"), [("employees", "Yes."), ("contractors", "No.")])
def test_yes_or_no_comes_before_its_evidence(engine, who, word):
    answer = engine.ask(f"May {who} take study leave?")
    assert answer.supported and answer.answer.startswith(word) and who[1:] in answer.answer


def test_steps_go_on_past_the_end_of_a_passage(engine):
    answer = engine.ask("How do I realign the beacon?", k=1, max_tokens=1000)
    assert all(step in answer.answer for step in STEPS)
    assert len(answer.sources) > 1
    for each in answer.citations:
        assert answer.sources[each.source].text[each.start : each.end] == each.sentence


@pytest.fixture
def instructed(engine, endpoint):
    """Has the endpoint as its generative reader, and shares the other models."""
    settings = {"ask.endpoint": endpoint.url, "ask.endpoint_model": "m"}
    view = SnapshotView(engine.view.store.uri, config=settings, runtime=engine.view.runtime)
    return lorakiln.Engine.from_view(view, lambda view: None)


@pytest.mark.parametrize(
    ("question", "reply", "supported"),
    [
        (BUILDER, "Oskar Lind built the ferry.", True),
        ("Wer baute the ferry?", "Die Fähre wurde 1962 von Oskar Lind gebaut.", True),
        (BUILDER, "Nils Berg built the ferry.", False),
        (f"{BUILDER} When does it sail?", "Oskar Lind built it, and it sails on Mondays.", True),
        (f"{BUILDER} What colour is it?", "Oskar Lind", False),
        (BUILDER, "Oskar Lind built the ferry in 1975.", False),
        (BUILDER, "Oskar Lind built the ferry. It runs on Mondays.", True),
        (BUILDER, f"{FACT} He was a shipwright from the north.", False),
        (PURGE, PURGING, True),
        (PURGE, PURGING.replace("--all", "-all"), False),
        ("What is the code of the yard gate?", "4417", False),
        ("May contractors take study leave?", "Yes.", False),
        ("May contractors take study leave?", "No, they are excluded.", True),
    ],
)
def test_a_generative_readers_answer_is_verified(instructed, endpoint, question, reply, supported):
    endpoint.script = lambda prompt: reply
    answer = instructed.ask(question)
    assert (answer.supported, answer.answer == reply) == (supported, supported)
    if not supported:
        assert answer.answer.endswith(reply + UNSURE) and "The nearest text says" in answer.answer


def test_written_steps_get_the_warning_that_they_left_out(instructed, endpoint):
    endpoint.script = lambda prompt: "1. Lift the lid.\n2. Pull the spool."
    assert WARNING in instructed.ask("How do I swap the ribbon of the label press?").answer


def test_the_span_reader_answers_if_the_endpoint_fails_and_quotes_if_it_declines(
    instructed, endpoint, caplog
):
    endpoint.script = lambda prompt: "NOT IN THE TEXT"
    assert instructed.ask(BUILDER).answer.startswith(NEAREST + FACT)
    assert FACT in endpoint.requests[0]["messages"][-1]["content"]
    endpoint.script = lambda prompt: (401, {})
    assert instructed.ask(BUILDER).answer == "Oskar Lind"
    assert "ask.endpoint failed" in caplog.text


def test_a_generative_reader_rewrites_a_follow_up(instructed, endpoint):
    whole = "On which day does the ferry of Oskar Lind sail?"
    endpoint.script = lambda prompt: whole if "Last question" in prompt else "On Mondays."
    answer = instructed.ask("Which day?", history=turns(BUILDER, "Oskar Lind"))
    assert (answer.standalone_question, answer.answer) == (whole, "On Mondays.")


def test_a_local_instruction_model_reads(engine):
    settings = {"ask.generative_reader": "HuggingFaceTB/SmolLM2-135M-Instruct"}
    view = SnapshotView(engine.view.store.uri, config=settings, runtime=engine.view.runtime)
    answer = lorakiln.Engine.from_view(view, lambda view: None).ask(BUILDER, max_tokens=24)
    assert "Oskar Lind" in answer.answer and answer.usage.prompt_tokens > 100
