"""The names of a bundle's parts, relative to its folder."""

KIND = "bundle"
VERSION = 3  # `migrations/` turns each older format into this one.

JOB = "job.json"
SCHEMA = "schema.json"
METRICS = "metrics.json"
ENCODING = "encoding"
USERS = "users"
ITEMS = "items"
ATTRIBUTES = "items/attributes.parquet"
EVENTS = "users/events_{}.npy"  # by the column of the event log

RETRIEVAL = "retrieval/settings.json"
POPULARITY = "retrieval/popularity.npy"
BASELINES = "retrieval/baselines.npy"
INDEX = "retrieval/index.faiss"
SIGNAL_ARRAY = "retrieval/{}_{}.npy"  # by the signal's name and the array's
USER_VECTORS = "retrieval/{}_user_vectors.npy"  # by the signal's name
BASKET_PREFIX = "basket_"  # of the name of a signal that completes baskets

# Each known user's usual list, worked out at export, so that the commonest request is a look-up and not a scan.
READY_K = 20
READY_USERS = "retrieval/ready_users.npy"  # rising user_nums, if only some users have one
READY_ITEMS = "retrieval/ready_items.npy"
READY_SCORES = "retrieval/ready_scores.npy"

MODELS = "models"
NETWORK = "models/{}"
RANKER_MODEL = "models/ranker"
WEIGHTS = "weights"  # for a warm start

NOT_FOR_SERVING = r"weights/|models/(\w+_)?item/"
NOT_FOR_LIVE_SERVING = r"weights/"  # which places new items
