from stepwell.walks import depth_first

DIAMOND = {"top": ["left", "right"], "left": ["foot"], "right": ["foot", "own"], "foot": []}


def parts(node):
    return DIAMOND.get(node, [])


def test_each_node_comes_once_after_its_parts():
    assert depth_first(["top", "left"], parts) == ["foot", "left", "own", "right", "top"]


def test_a_seen_node_hides_what_only_it_reads():
    assert depth_first(["top"], parts, {"right"}) == ["foot", "left", "top"]


def test_a_chain_may_be_deeper_than_the_stack():
    assert depth_first([20_000], lambda n: [n - 1] if n else []) == list(range(20_001))


def test_a_circle_ends():
    assert depth_first([0], lambda n: [(n + 1) % 3]) == [2, 1, 0]
