"""The checks before publishing. They read only records, so a finished run can be judged anew under other limits."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from cape_spark.log.moments import Clock
from cape_spark.runs.record import Record
from cape_spark.settings.runs import CheckSettings

_DAY = timedelta(days=1).total_seconds()


def failed_checks(
    record: Record, tables: Record | None, lists: Record | None, checks: CheckSettings, clock: datetime
) -> list[str]:
    """`tables` and `lists` are the published runs that this one would replace."""
    failed = list(_on_its_own(record, checks, clock))
    if before := max(filter(None, (tables, lists)), key=lambda other: other.started, default=None):
        failed += _against_the_log(record, before, checks)
    if tables:
        failed += _fall("items", record.measures.items, tables.measures.items, checks, "min_item_share")
    if lists and record.is_partial == lists.is_partial:
        failed += _against_the_lists(record, lists, checks)
    return failed


def list_change(record: Record, before: Record) -> float | None:
    """The share of listed items that are new, among users who have done nothing since."""
    if not (record.sample and before.sample):
        return None
    newest = before.measures.newest_event
    return record.sample.change_from(before.sample, newest if _seconds(newest) else None)


def _on_its_own(record: Record, checks: CheckSettings, clock: datetime) -> Iterator[str]:
    own = record.measures
    for fault, lists in own.faulty_lists.items():
        yield f"{lists:,} lists {fault}. No setting accepts that, though `cape publish` overrides it."
    for share, text in (
        (own.events_in_tables, "of the log's events have an item that the tables know"),
        (own.eligible_known, "of the ids in recommend.eligible are known"),
    ):
        if share is not None and share < checks.min_id_match:
            yield f"Only {share:.1%} {text}, so they may be spelled otherwise; {_accept('min_id_match')}"
    newest, of_tables = _seconds(own.newest_event), _seconds(own.tables_newest_event)
    has_age = checks.max_age_hours and own.newest_event is not None
    if has_age and (hours := (clock.timestamp() - newest) / 3600) > (checks.max_age_hours or 0):
        yield f"The newest event is {hours:,.1f} hours old; {_accept('max_age_hours')}"
    if newest and of_tables and (days := (newest - of_tables) / _DAY) > checks.max_tables_age_days:
        yield f"The tables end {days:,.1f} days before the log; {_accept('max_tables_age_days')}"


def _against_the_log(record: Record, before: Record, checks: CheckSettings) -> Iterator[str]:
    now, then = record.measures, before.measures
    yield from _fall("users", now.users, then.users, checks, "min_user_share")
    yield from _fall("events", now.events, then.events, checks, "min_event_share")
    newest, earlier = _seconds(now.newest_event), _seconds(then.newest_event)
    # The first release recorded a stray date as the newest.
    is_stray = before.log_digest is None and earlier > before.started.timestamp() + _DAY
    if newest and not is_stray and (hours := (earlier - newest) / 3600) > checks.max_hours_back:
        show = Clock(1, record.choices.time_zone).show
        yield (
            f"Its newest event, {show(newest)}, is {hours:,.1f} hours before the published run's, {show(earlier)}; "
            f"{_accept('max_hours_back')}"
        )


def _against_the_lists(record: Record, before: Record, checks: CheckSettings) -> Iterator[str]:
    now, then = record.measures, before.measures
    yield from _fall("lists", now.lists, then.lists, checks, "min_user_share")
    yield from _fall(
        "items that can be recommended", now.recommendable_items, then.recommendable_items, checks, "min_item_share"
    )
    for text, own, theirs, key in (
        ("of its users get the popular list", now.popular_lists, then.popular_lists, "max_popular_rise"),
        ("of its lists are short", now.short_lists, then.short_lists, "max_short_rise"),
    ):
        share, earlier = own / (now.lists or 1), theirs / (then.lists or 1)
        if share - earlier > getattr(checks, key):
            yield f"{share:.1%} {text}, up from {earlier:.1%}; {_accept(key)}"
    wins, earlier_wins = now.next_item_wins, then.next_item_wins
    # Users' last events move on, and the figure with them. That must not stop the same model night after night.
    leeway = 3 if record.model_fingerprint == before.model_fingerprint else 1
    if wins and earlier_wins and earlier_wins - wins > leeway * checks.max_pairing_drop:
        yield (
            f"The model scores real next items above random ones {wins:.0%} of the time, down from {earlier_wins:.0%}, "
            f"so its semantic IDs may not be its own; {_accept('max_pairing_drop')}"
        )
    if not (record.sample and before.sample):
        return
    # Users who are gone because there are fewer lists are for that check to judge.
    kept, room = record.sample.users_kept_from(before.sample), min(1, (now.lists or 1) / (then.lists or 1))
    if kept is not None and kept < checks.min_kept_users * room:
        yield (
            f"Only about {kept:.0%} of the users who have a published list would keep one. Give each group of users "
            f"an output.path of its own; {_accept('min_kept_users')}"
        )
    change = list_change(record, before) if record.sample.recipe == before.sample.recipe else None
    if change is not None and change > checks.max_list_change:
        yield f"For users with no new event, {change:.0%} of the listed items are new; {_accept('max_list_change')}"


def _fall(what: str, now: int | None, then: int | None, checks: CheckSettings, key: str) -> Iterator[str]:
    if now is not None and then is not None and now < getattr(checks, key) * then:
        yield f"It has {now:,} {what}, down from {then:,}; {_accept(key)}"


def _accept(key: str) -> str:
    return f"a {'lower' if key.startswith('min') else 'higher'} checks.{key} would accept that."


def _seconds(ticks: float | None) -> float:
    """Since 1970, or 0 where it is no date."""
    clock = Clock.of(ticks or 0, "UTC")
    return ticks / clock.ticks_per_second if ticks and clock.has_dates else 0
