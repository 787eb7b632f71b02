# MovieLens, in the layout that latest-small and 25M share. `make movielens` downloads it.
version: 1

events:
  path: ../data/movielens/ratings.csv     # userId, movieId, rating, timestamp
  time: timestamp
  label: {column: rating, at_least: 4}    # 4 stars or more is a like

users:
  id: userId                              # there is no user table: a user is an id and a history
  history: {last: 50}

items:
  path: ../data/movielens/movies.csv      # movieId, title, genres
  id: movieId
  title: title
  multi_hot: {genres: {separator: "|"}}

# Most MovieLens users rate everything in one sitting, so a cut in time would leave mostly unknown users to test on.
# This holds out the last events of each user.
split: {by: user_time, valid: 0.1, test: 0.1}

retrieval: {model: two_tower}
ranking: {model: dlrm}
