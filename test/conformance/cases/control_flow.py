"""Branches, loops, exceptions, generators and recursion that depend on the inputs."""

import contextlib
import itertools
from typing import Dict, List, Optional

import torch
from harness import case


def g(*shape):
    return torch.randn(shape, requires_grad=True)


def counts():
    return [(g(3), 0), (g(2, 2), 1), (g(4), 5)]


def numbers():
    return [([],), ([3],), ([4, -1, 7, 0, 2, -5],)]


def signs():
    return [(torch.rand(4),), (-torch.rand(3),), (torch.tensor([1.0, -2.0, 3.0, -0.5, 2.0]),)]


# Loops


@case(counts)
def variables_swap_and_rotate_in_a_loop(x, n: int):
    a, b, c = x, x * 2, 1
    for i in range(n):
        a, b, c = b, a + c, c + i
    return a, b, c


@case(numbers)
def nested_loops_leave_by_return(values: List[int]):
    for i, a in enumerate(values):
        for j in range(i + 1, len(values)):
            if a + values[j] == 2:
                return i, j
            if values[j] == 0:
                break
        else:
            continue
    return None


@case(counts, raises=True)
def loop_variable_is_unbound_after_no_iteration(x, n: int):
    for step in range(n):
        last = x * step
    return last, step


@case(counts)
def long_static_range_with_a_break(x, n: int):
    total = 0
    for i in range(100_000):
        if i > n:
            break
        total = total + x * i
    return total, i


@case(counts)
def long_static_while(x, n: int):
    i, parts = 0, []
    while i < 500:
        x = x + 0.01
        i += 1
        if i % 100 == 0:
            parts.append(x * n)
    return parts, i


@case(counts)
def range_with_run_time_bounds_and_step(x, n: int):
    span = range(n, -3, -2)
    return list(span), len(span), list(reversed(span)), span[-1], 1 in span, list(range(1, 9)[n:])


@case(numbers)
def list_grows_while_it_is_iterated(values: List[int]):
    queue = [1, 2]
    for item in queue:
        if len(queue) < len(values):
            queue.append(item + values[len(queue)])
    return queue


@case(signs)
def appends_under_many_conditions(x):
    kept = []
    for threshold in (-2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.0, 3.0):
        if x.sum() > threshold:
            kept.append((threshold, x - threshold))
    return kept


@case(counts)
def tuple_grows_in_a_loop(x, n: int):
    history = ()
    for i in range(n):
        history += (x + i,)
    return history, history[-2:]


class Node:
    def __init__(self, value, count):
        self.value, self.count = value, count


@case(counts)
def object_is_replaced_in_a_loop_and_its_alias_is_not(x, n: int):
    first = current = Node(x, 0)
    for _ in range(n):
        previous = current
        current = Node(current.value * 2, current.count + 1)
        previous.count += 10
    return first.count, current.count, current.value, first is current


@case(counts)
def two_objects_trade_places_in_a_loop(x, n: int):
    front, back = Node(x, 0), Node(-x, 100)
    for _ in range(n):
        front.count += 1
        front, back = back, front
    return front.value, front.count, back.count


@case(counts)
def objects_collected_in_a_run_time_list_keep_their_identity(x, n: int):
    nodes, shared = [], Node(x, 0)
    for i in range(n):
        nodes.append(shared if i % 2 else Node(x * i, i))
    for node in nodes:
        node.count += 1
    return shared.count, [(node.value, node.count) for node in nodes]


@case(counts)
def function_changes_between_iterations(x, n: int):
    action = torch.sin
    for i in range(n):
        x = action(x)
        action = torch.cos if action is torch.sin else (lambda t: t + 1) if i == 1 else torch.sin
    return x


@case(numbers)
def element_type_widens_after_it_was_read(values: List[int]):
    seen = [0]
    kinds = []
    for value in values:
        kinds.append(isinstance(seen[-1], str))
        seen.append("negative" if value < 0 else value)
    return kinds, seen


@case(counts)
def dict_of_lists_is_filled_in_a_loop(x, n: int):
    log = {"even": [], "odd": []}
    for i in range(n):
        log["odd" if i % 2 else "even"].append(x * i)
    return log


@case(counts)
def endless_iterators_with_an_end_at_run_time(x, n: int):
    pairs = list(zip(range(n), itertools.cycle("ab"), itertools.count(10, 5)))
    return pairs, list(itertools.islice(itertools.repeat(x), n))


@case(lambda: [(g(2, 3),), (g(5, 3),)])
def strict_zip_of_a_tensor_and_a_static_tuple(x):
    try:
        return [row * weight for row, weight in zip(x, (1, 2), strict=True)]
    except ValueError:
        return "uneven"


@case(lambda: [(g(3, 4),), (g(1, 2),)])
def three_nested_run_time_loops(x):
    total, visits = torch.zeros(()), []
    for i in range(x.size(0)):
        for j in range(x.size(1)):
            k = 0
            while k < i + j:
                k += 2
                total = total + x[i, j] * k
            visits.append([i, k])
    return total, visits


# Exceptions


@case(lambda: [(g(3), g(3), 0), (g(3), g(2), 0), (g(3), g(3), 7)])
def handler_sees_the_state_at_the_failing_operator(a, b, index: int):
    stage, log = 0, []
    try:
        a = a * 2
        stage = 1
        a = a + b
        log.append("added")
        stage = 2
        a = a[index]
        stage = 3
    except IndexError:
        log.append("index")
    except RuntimeError as error:
        log.append(type(error) is RuntimeError)
    return a, stage, log


@case(lambda: [(g(3), 2), (g(2), 9)])
def handler_sees_the_iteration_that_failed(x, n: int):
    done = []
    try:
        for i in range(n):
            value = x[i]
            done.append(value * 2)
    except IndexError:
        done.append(i)
    return done


@case(lambda: [(g(3), 1), (g(3), 5)])
def cleanup_reads_what_a_long_block_changed(x, index: int):
    trail, stage = [], "start"
    try:
        try:
            for stage in "abcdefghijkl":
                x = x + 1
                if stage == "g":
                    x = x * x[index]
        finally:
            trail.append((stage, x.sum()))
    except IndexError:
        trail.append("caught")
    return trail


@case(numbers)
def finally_runs_on_continue_break_and_return(values: List[int]):
    log = []
    for value in values:
        try:
            if value < 0:
                continue
            if value == 0:
                break
            if value == 3:
                return log
        finally:
            log.append(value)
    return log + ["end"]


@case(numbers)
def return_in_finally_wins(values: List[int]):
    try:
        return values[0]
    finally:
        if not values:
            return "empty"  # noqa: B012


class Overflow(ValueError):
    def __init__(self, amount):
        super().__init__(f"over by {amount}")
        self.amount = amount


@case(counts, raises=True)
def user_exception_carries_run_time_fields(x, n: int):
    try:
        if n:
            raise Overflow(n * 2)
    except ValueError as error:
        if error.amount > 5:
            raise
        return error.amount, str(error), error.args
    return x


@case(lambda: [({"a": 1}, "a", 0), ({"a": 1}, "b", 1), ({"a": 4}, "a", 2)])
def python_errors_are_caught_by_class(table: Dict[str, int], key: str, divisor: int):
    with contextlib.suppress(ZeroDivisionError):
        try:
            return table[key] // divisor
        except (LookupError, TypeError):
            return "missing"
    return "suppressed"


@case(lambda: [("12",), ("x",), ("1.5",)])
def conversion_errors_chain_through_handlers(text: str):
    for convert in (int, float):
        try:
            return convert(text)
        except ValueError:
            pass
    return None


# Generators


def accumulator(start):
    total = start
    try:
        while True:
            try:
                total = total + (yield total)
            except KeyError:
                total = start
    finally:
        total = None


@case(counts)
def send_and_throw_into_a_generator(x, n: int):
    running = accumulator(x)
    seen = [next(running)]
    for i in range(n):
        seen.append(running.throw(KeyError()) if i == 3 else running.send(i))
    running.close()
    return seen, next(running, "closed")


def leaves_of(n):
    yield -1
    count = yield from inner_leaves(n)
    yield from [count, count]


def inner_leaves(n):
    for i in range(n):
        if i != 2:
            yield i
    return n * 10


@case(counts)
def delegation_passes_items_and_the_result(x, n: int):
    return [x * leaf for leaf in leaves_of(n)]


def frozen_steps(x, log):
    try:
        with torch.no_grad():
            for i in range(4):
                yield x * i
    finally:
        log.append("closed")


@case(counts)
def abandoned_generator_is_closed_at_the_break(x, n: int):
    log = []
    for step in frozen_steps(x, log):
        log.append(step)
        if len(log) > n:
            break
    return log, x * 2


@case(lambda: [(g(3), 0), (g(3), 9)], raises=True)
def error_in_the_consumer_closes_the_generator(x, index: int):
    total = 0
    for step in frozen_steps(x, []):
        total = total + step[index]
    return total


@case(numbers)
def generator_is_shared_by_two_consumers(values: List[int]):
    source = (value * 2 for value in values if value)
    first = next(source, None)
    return first, any(value < 0 for value in source), list(source)


# Recursion


def gcd(a, b):
    return a if b == 0 else gcd(b, a % b)


def is_even(n):
    return True if n == 0 else is_odd(n - 1)


def is_odd(n):
    return False if n == 0 else is_even(n - 1)


@case(lambda: [(12, 18), (7, 0), (35, 64)])
def direct_and_mutual_recursion(a: int, b: int):
    return gcd(a, b), is_even(a), gcd(48, 36)


@case(counts)
def recursive_closure_with_a_counter_and_an_accumulator(x, n: int):
    def descend(state, depth, trail):
        trail.append(depth)
        if depth >= n:
            return state
        return descend(state * x, depth + 1, trail) + descend(state, depth + 2, trail)

    trail = []
    return descend(x, 0, trail), trail


def map_nested(function, value):
    if isinstance(value, dict):
        return {key: map_nested(function, item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(map_nested(function, item) for item in value)
    return value if value is None else function(value)


@case(lambda: [(g(2), None), (g(3), g(3))])
def recursion_over_a_static_structure_unrolls(x, y: Optional[torch.Tensor]):
    return map_nested(torch.neg, {"a": [y, (x, [y])], "b": {"c": x}})


# Matching


@case(lambda: [([], "a"), ([1], "b"), ([1, 2, 3], "c"), ([5, 6], "a")])
def match_on_sequences_mappings_and_classes(values: List[int], key: str):
    match values:
        case []:
            found = Node(0, 0)
        case [1, *rest] if rest:
            found = {"rest": rest, key: 1}
        case [single]:
            found = single
        case _:
            found = None
    match found:
        case Node(count=0):
            return "node"
        case {"rest": [first, *_], **others}:
            return first, others
        case int(number):
            return number
    return "nothing"


@case(lambda: [(g(3), 0), (g(3), 9)], raises=True)
def generator_inside_zip_is_closed_with_the_loop(x, index: int):
    total, log = 0, []
    for weight, (_, step) in zip((1, 2), enumerate(frozen_steps(x, log))):
        total = total + step[index] * weight
    return total, x * 2, log


class Other(Node):
    pass


@case(lambda: [(g(3), n, flag) for n in (0, 1, 5) for flag in (True, False)])
def object_chosen_in_the_first_iteration_is_changed_in_later_ones(x, n: int, flag: bool):
    state = None
    for i in range(n):
        if state is None:
            state = Node(x, 0) if flag else Other(-x, 100)
        state.count += i
        state.value = state.value * 2
    return state and (state.count, state.value, isinstance(state, Other))


@case(lambda: [(g(3), n, flag) for n in (0, 4) for flag in (True, False)], raises=True)
def variable_is_bound_under_an_invariant_test(x, n: int, flag: bool):
    for i in range(n):
        if flag:
            best = Node(x * i, i)
    return best.value
