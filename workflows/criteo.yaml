# Criteo's click logs: ranking alone, since they have no user or item ids. data/README.md says where to get them.
version: 1

events:
  path: ../data/criteo/train.txt
  csv: {delimiter: "\t", columns: [click, I1..I13, C1..C26]}    # the file has no header
  label: click
  numeric: {I1..I13: {transform: log}}        # counts with a long tail; the log keeps the sign of negative ones
  categorical: {C1..C26: {min_count: 10}}     # rarer values share the embedding of the unknown

split: {by: row_order}                        # the rows are in order of time

ranking: {model: dlrm}
