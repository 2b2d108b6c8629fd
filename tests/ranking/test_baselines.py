import numpy as np

from cape_spark.arrays import PAD, Ragged
from cape_spark.ranking.baselines import rerankers as baselines
from cape_spark.ranking.inputs import Inputs
from cape_spark.ranking.sources.lightgcn import nearest_items, train_lightgcn
from cape_spark.ranking.sources.popularity import hottest_tail, random_tail
from cape_spark.ranking.tables import Tables
from cape_spark.settings.lists import RecommendSettings
from tests.brute_force import make_requests
from tests.ranking.cases import for_random_seeds, present, random_case, row_of, scored_pool
from tests.ranking.test_cape import scaled


def greedy(pool, number, top_k, bonus):
    """StorePath 1 is locked; each next place goes to the best N(ℓ) + bonus(item, the list so far)."""
    relevance = {item: float(value) for item, value in zip(pool.items[number], pool.log_prob[number], strict=True)}
    relevance.pop(PAD, None)
    left, listed = list(relevance)[1:], list(relevance)[:1]
    while left and len(listed) < top_k:
        listed.append(max(left, key=lambda item: scaled(relevance)[item] + bonus(item, listed)))
        left.remove(listed[-1])
    return listed


def similarity(one, other):
    lengths = len(one), len(other)
    return max(size for size in range(min(lengths) + 1) if one[:size] == other[:size]) / max(lengths)


def allowed_for(case, number, candidates):
    return [item for item in candidates if item not in {*case.beam[number], *case.requests.seen.row(number)}]


@for_random_seeds
def test_mmr_and_xquad_equal_their_greedy_definitions(seed):
    case = random_case(seed)
    head_size, weight = case.tables.head_size, case.rng.choice([0, 0.5, 2])
    ids = [case.rng.integers(0, 2, case.rng.integers(2, 4)).tolist() for _ in case.recommendable]
    pool = scored_pool(case.rng, case.beam, case.beam[:, :0])
    mmr = baselines.mmr(pool, Ragged.from_lists(ids), weight, 4)
    xquad = baselines.xquad(pool, case.requests, head_size, weight, 4)

    def redundancy(item, listed):
        return -weight * max(similarity(ids[item], ids[other]) for other in listed)

    def segment_share(item, items):
        return np.mean([(other >= head_size) == (item >= head_size) for other in items])

    for number, history in enumerate(case.requests.history):

        def balance(item, listed, history=history):
            return weight * segment_share(item, present(history)) * (1 - segment_share(item, listed))

        assert present(mmr[number]) == greedy(pool, number, 4, redundancy)
        assert present(xquad[number]) == greedy(pool, number, 4, balance)


@for_random_seeds
def test_the_terms_of_frequency_and_ncp(seed):
    case = random_case(seed)
    tables, events = case.tables, [*case.tables.events, 0, 0, 0]
    frequency, ncp = (
        baselines.unpopularity(tables, case.beam),
        baselines.user_evidence(tables, case.requests, case.beam),
    )
    for number, place in np.argwhere(case.beam != PAD):
        item = case.beam[number, place]
        rows = [
            row_of(table, row) for table in tables.both("user_cooccurrence") for row in case.requests.history[number]
        ]
        assert frequency[number, place] == -np.log1p(events[item])
        assert ncp[number, place] == np.log1p(sum(row.get(item, 0) for row in rows))


@for_random_seeds
def test_hottest_and_random_items_fill_their_places_with_allowed_items(seed):
    case = random_case(seed)
    candidates = [item for item in np.flatnonzero(case.recommendable) if item >= case.tables.head_size]
    hottest = hottest_tail(case.inputs, case.requests, case.beam, 9)
    random = random_tail(case.inputs, case.requests, case.beam, 9)
    for number in range(len(case.beam)):
        allowed = allowed_for(case, number, candidates)
        assert present(hottest[number]) == allowed[:9]
        assert len(set(random[number]) & set(allowed)) == len(present(random[number])) == len(allowed[:9])
    rows = np.array([5, 2])
    assert (random_tail(case.inputs, case.requests.take(rows), case.beam[rows], 9) == random[rows]).all()


def test_random_items_are_spread_evenly():
    requests = make_requests(np.random.default_rng(0).integers(0, 500, (4000, 3)).tolist(), exclude_seen=False)
    inputs = Inputs(Tables(0, np.ones(100), {}), np.ones(100, bool), RecommendSettings())
    added = random_tail(inputs, requests, np.full((4000, 1), PAD, np.int32), 5)
    assert np.abs(np.bincount(added.ravel()) - 200).max() < 60


@for_random_seeds
def test_shuffling_permutes_the_head_and_the_tail_apart(seed):
    tables = random_case(seed).tables
    items = np.arange(PAD, len(tables.events) + 2, dtype=np.int32)
    renamed = baselines.shuffled(items, tables, [seed, 0])
    for part in (items == PAD, (items >= 0) & (items < tables.head_size), items >= tables.head_size):
        assert sorted(renamed[part]) == items[part].tolist()


def test_lightgcn_finds_the_historys_cluster_and_adds_only_allowed_items():
    rng = np.random.default_rng(0)
    users = np.arange(200).repeat(5)
    model = train_lightgcn(users, 10 + users % 4 * 20 + rng.integers(0, 20, 1000), seed=0)
    requests = make_requests([[10, 11], [55, 3], [3]], exclude_seen=True)
    inputs = Inputs(Tables(0, np.ones(100), {}), np.arange(100) != 13, RecommendSettings(), lightgcn=model)
    added = nearest_items(inputs, requests, np.int32([[12, PAD], [0, 99], [0, 1]]), 16)
    assert sorted(added[0]) == list(range(14, 30))
    assert set(added[1]) < set(range(50, 70)) - {55}
    assert present(added[2]) == []
