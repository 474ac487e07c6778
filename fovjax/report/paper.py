"""Lists the results printed in Li et al. 2019 (arXiv 1902.01439). None was measured by fovjax."""

from fovjax.evaluation.scores import Column

TABLE_1_COLUMNS = (Column("hit_rate", 1.25), Column("hit_rate", 1.0), Column("mse"))
TABLE_2_COLUMNS = (Column("tile_overlap"), Column("hit_rate", 1.25), Column("mse"))
COLUMNS = (*TABLE_1_COLUMNS, Column("tile_overlap"))
BEST = "best in the paper"

_TABLE_1 = {
    # The values of `TABLE_1_COLUMNS` on Shanghai, and then on Tsinghua.
    "linear": ((0.6260, 0.4995, 1.3831), (0.7777, 0.6572, 0.7479)),
    "truncated_linear": ((0.6565, 0.5297, 1.5197), (0.6802, 0.5424, 1.5368)),
    "persistence": ((0.7043, 0.5922, 0.9210), (0.8355, 0.7398, 0.4691)),
    "knn": ((0.7025, 0.5775, 0.8982), (0.6199, 0.5171, 0.8635)),
    "average": ((0.6880, 0.5586, 1.1377), (0.5873, 0.4878, 0.7717)),
    "single_lstm": ((0.7083, 0.5834, 0.6164), (0.8464, 0.7346, 0.3731)),
    "seq2seq": ((0.7283, 0.6049, 0.5881), (0.8402, 0.7253, 0.3853)),
    "mlp_mixing": ((0.7757, 0.6510, 0.4890), (0.8677, 0.7518, 0.3043)),
    "ame_location": ((0.7791, 0.6566, 0.4807), (0.8658, 0.7507, 0.3037)),
    "ame_hidden": ((0.7772, 0.6552, 0.4983), (0.8632, 0.7474, 0.3273)),
}

_TABLE_2 = {
    # The values of `TABLE_2_COLUMNS` on Shanghai.
    "convlstm": (0.5987, 0.6943, 0.9477),
    "convlstm_others": (0.6127, 0.7059, 0.9100),
    "convlstm_saliency": (0.6148, 0.7079, 0.8977),
    "convlstm_others_saliency": (0.6203, 0.7097, 0.8939),
    "convlstm_mixing": (0.6130, 0.7136, 0.8797),
    "convlstm_mixing_saliency": (0.6180, 0.7101, 0.8917),
}

# Each published value, by model, test set and column. The model `BEST` has each column's best.
SCORES = {
    (model, test_set, column): value
    for model, halves in _TABLE_1.items()
    for test_set, values in zip(("shanghai", "tsinghua"), halves, strict=True)
    for column, value in zip(TABLE_1_COLUMNS, values, strict=True)
} | {
    (model, "shanghai", column): value
    for model, values in _TABLE_2.items()
    for column, value in zip(TABLE_2_COLUMNS, values, strict=True)
}
SCORES |= {
    (BEST, test_set, column): (min if column.metric == "mse" else max)(
        value for key, value in SCORES.items() if key[1:] == (test_set, column)
    )
    for _, test_set, column in SCORES
}

# How many test windows the paper's protocol gives on the complete downloads.
WINDOWS = {"shanghai": 2593, "tsinghua": 6768}
