# A ranker for an offers slot, on the SYNTHETIC sample that `tiercel demo` draws. docs/ranker.md walks through it.
version: 1

events:
  path: pages.csv                         # a row for each item that was shown
  time: time
  session: page_id                        # the rows that compete with each other
  label: [bought, {column: spend, kind: regression}]
  aggregates:                             # from strictly earlier events
    sales: {by: item_id, sum: bought, windows: [1d, 7d]}
    rate: {by: item_id, mean: bought, windows: [3d, 7d], delay: 1h}
    spent: {by: [user_id, category], sum: spend, windows: [90d]}
  joins:
    offers: {path: offers.csv, keys: [item_id, store], valid_from: starts, valid_to: ends, numeric: [discount]}

users:
  id: user_id

items:
  path: prices.csv
  id: item_id
  valid_from: since                       # each event gets the price of its day
  categorical: [category]
  numeric: {price: {transform: log}}

ranking:
  model: dlrm
  position: slot                          # learnt as a bias, and left out when scoring
  objectives: {bought: 1, spend: 0.05}
