"""Dead letters and held keys."""

import rsc
from records import assert_same, handle
from trial import Trial

LETTERS = "/streams/failing/groups/g/dead-letters"
# The most that one request takes.
PAGE = 1000


def hold_keys(trial: Trial) -> None:
    count, admin = trial.size.letters, trial.client.admin
    records = [(f"{key}-{number}", payload) for number, (key, payload) in enumerate(trial.records(count))]
    trial.fill("held", records, order="key")
    with trial.timing("Hold all keys", "Python"):
        handle(trial, "held", count, lambda message: message.retry_after(3600))
    for interface, call in {
        "rscctl": lambda: trial.rscctl_json(f"group held held g --limit {count}")["keys"],
        "Python": lambda: admin.held_keys("held", "g", limit=count),
    }.items():
        assert len(trial.read("List held keys", interface, call)) == count
    with trial.timing("Give up a held key", "rscctl"):
        trial.rscctl("group skip held g --all --yes --key", records[0][0])
    with trial.timing("Give up a held key", "HTTP"):
        trial.cluster.api("POST", "/streams/held/groups/g/held-keys/skip", key=records[1][0], all=True)
    assert len(admin.dead_letters("held", "g")) == 2


def refuse_all(trial: Trial) -> None:
    """Makes a dead letter of each record, which also shows that a redrive has sent them all."""

    def refuse(message: rsc.Message) -> None:
        message.dead_letter("refused")

    assert_same(handle(trial, "failing", trial.size.letters, refuse), trial.records(trial.size.letters))


def letter_ids(trial: Trial) -> list[str]:
    ids, after = [], ""
    while True:
        page = trial.cluster.api("GET", f"{LETTERS}?limit={PAGE}{after}")
        ids += [letter["id"] for letter in page["letters"]]
        if not page.get("next"):
            return ids
        after = f"&after={page['next']}"


def give_up(trial: Trial) -> None:
    count = trial.size.letters
    trial.fill("failing", trial.records(count))
    with trial.timing("Make all dead letters", "Python"):
        refuse_all(trial)
    for interface, call in {
        "rscctl": lambda: trial.rscctl_json(f"dlq list failing g --limit {count}")["letters"],
        "HTTP": lambda: letter_ids(trial),
        "Python": lambda: trial.client.admin.dead_letters("failing", "g", limit=count),
    }.items():
        assert len(trial.read("List dead letters", interface, call)) == count


def redrive_and_purge(trial: Trial) -> None:
    count = trial.size.letters
    with trial.timing("Redrive all dead letters", "rscctl"):
        assert trial.rscctl_json("dlq redrive failing g --all --yes")["done"] == count
    with trial.timing("Give up the redriven records", "Python"):
        refuse_all(trial)
    ids = letter_ids(trial)
    assert len(ids) == count
    with trial.timing("Purge all dead letters", "HTTP"):
        while ids:
            ids[:PAGE] = trial.cluster.api("POST", f"{LETTERS}/purge", ids=ids[:PAGE])["remaining"]
    assert not letter_ids(trial)
