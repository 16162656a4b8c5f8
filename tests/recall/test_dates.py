from datetime import UTC, datetime, timedelta, timezone

import pytest

from langgraph_amem.recall.query import asks_when, mentions_time, named_period

WEDNESDAY = datetime(2024, 5, 15, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("query", "start", "days"),
    [
        ("on 2023-11-05", "2023-11-05", 1),
        ("on the 3rd of June, 2023", "2023-06-03", 1),
        ("on Sept. 9 2022", "2022-09-09", 1),
        ("on May 10", "2024-05-10", 1),
        ("on May 20", "2023-05-20", 1),
        ("in May 2023", "2023-05-01", 31),
        ("in February", "2024-02-01", 29),
        ("last December", "2023-12-01", 31),
        ("in 2022", "2022-01-01", 365),
        ("yesterday", "2024-05-14", 1),
        ("earlier today", "2024-05-15", 1),
        ("last Wednesday", "2024-05-08", 1),
        ("last weekend", "2024-05-11", 2),
        ("last week", "2024-05-06", 7),
        ("this week", "2024-05-13", 7),
        ("last month", "2024-04-01", 30),
        ("last year", "2023-01-01", 365),
        ("3 days ago", "2024-05-12", 1),
        ("a couple of weeks ago", "2024-04-29", 7),
        ("in the past two weeks", "2024-05-01", 15),
        ("the day before yesterday", "2024-05-13", 1),
        ("the night before last", "2024-05-13", 1),
        ("the week before last", "2024-04-29", 7),
        ("on Monday", "2024-05-13", 1),
        ("on Monday last week", "2024-05-06", 1),
        ("twelve days ago", "2024-05-03", 1),
        ("twenty-one days ago", "2024-04-24", 1),
        ("a fortnight ago", "2024-04-29", 7),
        ("eleven months ago", "2023-06-01", 30),
        ("over the weekend", "2024-05-11", 2),
        ("last summer", "2023-06-01", 92),
        ("last spring", "2023-03-01", 92),
        ("this spring", "2024-03-01", 92),
        ("last winter", "2023-12-01", 91),
        ("in summer 2022", "2022-06-01", 92),
        ("the last week of August 2023", "2023-08-01", 31),
    ],
)
def test_periods(query, start, days):
    period = named_period(f"What did I say {query}?", WEDNESDAY)
    assert period.start == datetime.fromisoformat(start).replace(tzinfo=UTC)
    assert period.end - period.start == timedelta(days)


@pytest.mark.parametrize(
    "query",
    [
        "May I ask?",
        "a 2048 bit key",
        "on 31 February",
        "2024-13-45",
        "my last order",
        "next Monday",
        "",
    ],
)
def test_what_names_no_period(query):
    assert named_period(query, WEDNESDAY) is None


def test_days_begin_in_the_callers_zone():
    tokyo = timezone(timedelta(hours=9))
    period = named_period("yesterday", datetime(2024, 5, 15, 1, tzinfo=tokyo))
    assert period.start == datetime(2024, 5, 14, tzinfo=tokyo)


def test_questions_and_answers_about_time():
    assert asks_when("When did I move?")
    assert not asks_when("What do I drink when it rains?")
    assert mentions_time("I moved two years ago")
    assert not mentions_time("I may move")
