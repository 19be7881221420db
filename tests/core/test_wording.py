from lingtext.core.wording import natural_order, percent, readable


def test_numbers_have_one_readable_form():
    written = [readable(value) for value in (329000.4, 20.0, 0.000123456, -1e-20, 0)]
    assert written == ["329,000", "20", "0.000123", "0", "0"]
    assert [readable(value, 250111.202, signed=True) for value in (250111.202, -0.2)] == ["+250,111", "+0"]
    assert [percent(share) for share in (0.99999, 1, 0.5, 1e-9)] == [">99.9%", "100.0%", "50.0%", "<0.1%"]


def test_names_sort_as_people_count():
    names = ["-1", "0.5", "2", "10", "a", "Level 2", "level 10"]
    assert sorted(sorted(names), key=natural_order) == names
