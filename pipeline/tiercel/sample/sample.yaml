# The built-in sample: a SYNTHETIC shop that `tiercel demo` draws from a seed. No real person or product is in it.
version: 1

events:
  path: events.csv
  time: time
  label: {column: rating, at_least: 4}    # 4 and 5 are positive
  categorical: [device]                   # features of the event itself go to the ranker only
  numeric: [discount]

users:
  path: users.parquet
  id: user_id
  categorical: [country]
  numeric: {age: {fill: median}}
  multi_hot: [interests]                  # a list column needs no separator
  history: {last: 20}                     # the user's last positive events before each row

items:
  path: items.csv
  id: item_id
  title: title                            # shown in the report; not a feature
  categorical: [department]
  numeric: {price: {transform: log, fill: median}}
  multi_hot: {tags: {separator: "|"}}

split: {by: time, valid: 0.1, test: 0.1}

retrieval: {model: two_tower}             # picks candidates from the whole catalogue
ranking: {model: dlrm}                    # predicts the label of one event
