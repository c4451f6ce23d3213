"""Operations over consecutive runs of rows: reductions, softmax and top-k."""
