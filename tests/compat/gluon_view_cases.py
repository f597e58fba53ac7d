"""Programs that write to views. Each takes a (3, 4) array of 0 to 11, and runs on MXNet too."""


def _writing_to(pick):
    def case(x):
        part = pick(x)
        part += 100
        return x.sum() + part.sum() * 0.5

    return case


def item_after_reshape(x):
    y = x.reshape(2, 6)
    y[1, 1] = 90
    return x[1].sum() + y.sum()


def rows_in_a_loop(x):
    for row in x:
        row /= row.sum()
    return x.sum()


def view_follows_base(x):
    flat, row = x.reshape(-1), x[2]
    x[:] = 1
    flat[8] = 5
    return flat.sum() + 100 * row.sum()


def item_of_an_item(x):
    x[1][2] = 50
    x[2] += 1
    return x.sum()


def written_on_one_path(x):
    row = x[1]
    if x.sum() > 0:
        row *= 2
    return x.sum() + row.sum()


# With the results of MXNet 1.9.1.
CASES = {
    "row": (_writing_to(lambda x: x[1]), 677),
    "rows": (_writing_to(lambda x: x[1:]), 1296),
    "part of a row": (_writing_to(lambda x: x[1, 1:3]), 371.5),
    "element": (_writing_to(lambda x: x[1, 2]), 219),
    "view of a view": (_writing_to(lambda x: x.reshape(6, 2)[2]), 370.5),
    "detached": (_writing_to(lambda x: x.detach()), 1899),
    "column": (_writing_to(lambda x: x[:, 1]), 223.5),
    "stepped": (_writing_to(lambda x: x[::2]), 488),
    "transposed": (_writing_to(lambda x: x.T), 699),
    "expanded": (_writing_to(lambda x: x.expand_dims(0)), 699),
    "flattened": (_writing_to(lambda x: x.flatten()), 699),
    "item after reshape": (item_after_reshape, 254),
    "rows in a loop": (rows_in_a_loop, 3),
    "view follows base": (view_follows_base, 816),
    "item of an item": (item_of_an_item, 114),
    "written on one path": (written_on_one_path, 132),
}
