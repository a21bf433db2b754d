"""Writes edges.csv beside this file. People are made up: each joins two clubs, and makes friends in them."""

import csv
import random
from datetime import date, timedelta
from pathlib import Path

PEOPLE = 400
CLUBS = 100
FRIENDSHIPS = 2400
BY_CHANCE = 0.1  # the share of friendships between any two people


def main() -> None:
    draw = random.Random(0)
    people = [f"p{number}" for number in range(PEOPLE)]
    clubs: list[list[str]] = [[] for _ in range(CLUBS)]
    for person in people:
        for club in draw.sample(clubs, 2):
            club.append(person)

    friendships: dict[frozenset[str], list[str]] = {}
    while len(friendships) < FRIENDSHIPS:
        (club,) = draw.choices(clubs, weights=[len(club) ** 2 for club in clubs])
        pair = draw.sample(people if draw.random() < BY_CHANCE else club, 2)
        since = date(2024, 1, 1) + timedelta(days=draw.randrange(365))
        friendships.setdefault(frozenset(pair), [*pair, since.isoformat()])

    with Path(__file__).with_name("edges.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([["person", "friend", "since"], *friendships.values()])


if __name__ == "__main__":
    main()
