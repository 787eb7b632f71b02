"""The names of a bundle's parts, relative to its folder."""

KIND = "bundle"
VERSION = 1

JOB = "job.json"
METRICS = "metrics.json"
ENCODING = "encoding"
USERS = "users"
ITEMS = "items"

RETRIEVAL = "retrieval/settings.json"
USER_VECTORS = "retrieval/user_vectors.npy"
ITEM_VECTORS = "retrieval/item_vectors.npy"
POPULARITY = "retrieval/popularity.npy"
BASELINES = "retrieval/baselines.npy"
INDEX = "retrieval/index.faiss"
# Each known user's usual list, worked out at export, so that the commonest request is a look-up and not a scan.
READY_K = 20
READY_ITEMS = "retrieval/ready_items.npy"
READY_SCORES = "retrieval/ready_scores.npy"

QUERY_MODEL = "models/query"
RANKER_MODEL = "models/ranker"
NOT_FOR_SERVING = ("models/item/", "weights/")
