# @package _global_
# BARS's Frappe_x1: data.path=FOLDER with train.csv, valid.csv and test.csv. Every training id has a row.
defaults: [bars, _self_]

published:
  source: BARS, Frappe_x1
expected_data:
  rows: 202027
  table_sizes: [956, 4084, 9, 9, 4, 5, 4, 11, 82, 235]
  dense_features: 0
data:
  categorical: [user, item, daytime, weekday, isweekend, homework, cost, weather, country, city]
