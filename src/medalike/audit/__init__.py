"""Checks an archive for duplicates, leaks, wrong labels and outliers, settles those, and splits it.

`pairs` finds copies and look-alikes by their pixels, with `shifted_copies` and `registering` for those that
do not line up. `groups` connects them with each patient's images.
`label_check` and `outliers` use a method's embeddings, and compare an image only with other patients'.
`run.audit` runs all these, and `records` holds the result. It reads no source file and changes no label.

`settling` records what a person decides of a finding, and `store.settled` says what that amounts to.
`splitting` has `drawing` deal the same groups into shares.
"""
