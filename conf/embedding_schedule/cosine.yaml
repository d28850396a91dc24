defaults: [/schedule/cosine@_here_]
