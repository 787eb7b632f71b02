"""The names of a bundle's parts, relative to its folder."""

KIND = "bundle"
# Format 2 adds networks as ONNX, signals and calibration.
VERSION = 2

JOB = "job.json"
METRICS = "metrics.json"
ENCODING = "encoding"
USERS = "users"
ITEMS = "items"
ATTRIBUTES = "items/attributes.parquet"

RETRIEVAL = "retrieval/settings.json"
USER_VECTORS = "retrieval/user_vectors.npy"
ITEM_VECTORS = "retrieval/item_vectors.npy"
POPULARITY = "retrieval/popularity.npy"
BASELINES = "retrieval/baselines.npy"
INDEX = "retrieval/index.faiss"
SIGNAL_ARRAY = "retrieval/{}_{}.npy"  # by the signal's name and the array's
# Each known user's usual list, worked out at export, so that the commonest request is a look-up and not a scan.
READY_K = 20
READY_ITEMS = "retrieval/ready_items.npy"
READY_SCORES = "retrieval/ready_scores.npy"

MODELS = "models"
QUERY_MODEL = "models/query"
ITEM_MODEL = "models/item"
RANKER_MODEL = "models/ranker"
SEQUENCE_MODEL = "models/sequence"
SEQUENCE_ITEM_MODEL = "models/sequence_item"
UPDATE = "update"  # what only `tiercel update` needs
NOT_FOR_SERVING = (f"{ITEM_MODEL}/", f"{SEQUENCE_ITEM_MODEL}/", f"{UPDATE}/", "weights/")
