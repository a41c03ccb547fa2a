"""What the matcher decides by words alone, before any judge. The questions are model-written."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lorakiln.queries.rewording import is_same, plainly_differ

OTHER_QUESTIONS = """
What is the fee for age > 18? | What is the fee for age < 18?
What is the fee for age > 18? | What is the fee for age >= 18?
What is the fee for age ≥ 18? | What is the fee for age 18?
What is the fee for age > 18? | What is the fee?
What is the fee over $50? | What is the fee under $50?
Which oil suits -20 degrees? | Which oil suits 20 degrees?
Which oil suits minus 20 degrees? | Which oil suits 20 degrees?
Which oil suits 20 °C? | Which oil suits 20 °F?
Who approves $100? | Who approves £100?
Who approves 100 dollars? | Who approves 100 euros?
Who approves a rise of 5%? | Who approves a rise of 5?
Who approves 1.5 days? | Who approves 15 days?
What is a table for two? | What is a table for three?
What is 6 + 2? | What is 6 * 2?
What is 6 / 2? | What is 2 / 6?
Who won in 1990? | Who won in 1991?
What does -v do? | What does -V do?
What does -v do? | What does --v do?
What does --force do? | What does --frozen do?
What does %m print? | What does %M print?
What does `a == b` mean? | What does `a != b` mean?
What does ! do in a rule? | What does ? do in a rule?
What does .env hold? | What does env hold?
Is the limit 5 MB? | Is the limit 5 Mb?
Who made C++? | Who made C#?
Who made C++? | Who made C?
What does Plan A cost? | What does the plan cost?
What does Plan A cost? | What does a plan cost?
What is vitamin A for? | What is vitamin B for?
Do you ship to the US? | Do you ship to us?
What is the fee? | What is the fee in Norway?
What is the capital of Austria? | What is the capital of Australia?
Where does Daniel sit? | Where does Daniela sit?
Where was Ivo Lind born? | Where was Ada Lind born?
who manages orla | who manages orlo
Where was Ivo born? | When was Ivo born?
When does it leave? | Where does it leave from?
When does the ferry leave? | How often does the ferry leave?
How long is the tour? | How often is the tour?
In which year did it open? | In which month did it open?
Is the launch orange? | Why is the launch orange?
Can I bring a dog? | Must I bring a dog?
Who may sail? | Who may not sail?
What do members pay? | What do non-members pay?
Who manages Orla? | Who does Orla manage?
Who manages Orla? | Who is managed by Orla?
Who taught Orla? | Who did Orla teach?
Who reports to Orla? | Who does Orla report to?
Who is training Orla? | Who is Orla training?
Who can dismiss Orla? | Who can Orla dismiss?
Who is Orla's manager? | Who does Orla manage?
Which service calls billing? | Which service does billing call?
What depends on the gateway? | What does the gateway depend on?
Does Orla manage Ivo? | Does Ivo manage Orla?
Is the ferry faster than the bus? | Is the bus faster than the ferry?
How long is it from Oban to Mull? | How long is it from Mull to Oban?
When is the ferry to Oban? | When is the ferry from Oban?
How do I convert 5 to 10? | How do I convert 10 to 5?
"""
REWORDINGS = """
What is the fee for age > 18? | What is the fee for ages over 18?
Who approves $1,000? | Who has to approve 1000 dollars?
What does -v do? | What is the flag -v for?
Who manages Orla? | Who is Orla's manager?
Who manages Orla? | Who is Orla managed by?
When does the ferry leave? | At what time does the ferry depart?
How long is the tour? | How many hours does the tour take?
what is the vat rate | How high is the VAT rate?
Do you ship to the UK? | Do you deliver to the United Kingdom?
How long is it from Oban to Mull? | How long is it to Mull from Oban?
What is in episode 2? | What happens in the second episode?
"""
SAME_QUESTIONS = """
Who keeps the bees? | who keeps  bees
Who keeps the bees? | WHO KEEPS THE BEES?!
What's Plan A? | what\u2019s plan a, please
What is the fee for age > 18? | What is the fee for age>18
Which oil suits -20? | Which oil suits \u221220?
Where is the café? | Where is the cafe\u0301?
"""


def pairs(text):
    return [line.split(" | ") for line in text.strip().splitlines()]


@pytest.mark.parametrize(("one", "other"), pairs(OTHER_QUESTIONS))
def test_some_questions_differ_whatever_a_judge_says(one, other):
    assert plainly_differ(one, other)
    assert plainly_differ(other, one)
    assert not is_same(one, other)


@pytest.mark.parametrize(("one", "other"), pairs(REWORDINGS))
def test_a_rewording_is_left_to_the_judges(one, other):
    assert not (plainly_differ(one, other) or plainly_differ(other, one) or is_same(one, other))


@pytest.mark.parametrize(("one", "other"), pairs(SAME_QUESTIONS))
def test_case_spacing_and_typography_make_no_other_question(one, other):
    assert is_same(one, other)


@given(st.text(max_size=40), st.text(max_size=40))
def test_any_text_is_itself_and_compares_alike_both_ways(one, other):
    assert is_same(one, one)
    assert not plainly_differ(one, one)
    assert is_same(one, other) == is_same(other, one)
    plainly_differ(one, other)
