# A shop's whole job, on the SYNTHETIC sample that `tiercel demo` draws. docs/shop.md walks through it.
version: 1

events:
  path: ../data/sample/visits.csv
  time: time
  session: visit_id                       # a visit stays in one split, and teaches `together`
  type:
    column: action
    weights: {view: 1, cart: 3, purchase: 10, dislike: 0}     # 0: seen, but not wanted
    target: [purchase]                    # lists are judged on these
  weight: {column: quantity, transform: log}
  categorical: [device]                   # context for the ranker, beside the hour and the weekday

users:
  id: user_id

items:
  path: ../data/sample/catalogue.csv
  id: item_id
  title: title
  text: [title]                           # a new item finds its place from its words
  categorical: [brand, category]
  attributes: [price]                     # kept for rules, as the features are
  available: [{column: stock, above: 0}]

split: {by: time, valid: 21d, test: 21d}

retrieval: {model: two_tower}
ranking: {model: dlrm}                    # no label: it learns which candidates were bought
