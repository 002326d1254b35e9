from torch import Tensor, nn


class Network(nn.Module):
    """Maps encoded rows to outputs of shape (members, rows, outputs).

    Only an ensemble has several members; each of its parameters then leads with that dimension.
    """

    block_rows = 8192
    """The most rows to put through at once on a CPU, which bounds the memory for activations."""

    def forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        raise NotImplementedError

    def predict(self, numbers: Tensor, codes: Tensor) -> Tensor:
        """(rows, outputs): the mean over the members."""
        outputs = self.forward(numbers, codes)
        return outputs[0] if outputs.shape[0] == 1 else outputs.mean(0)

    def penalised(self) -> list[Tensor]:
        """The parameters that L1 and L2 apply to."""
        return [tensor for name, tensor in self.named_parameters() if "weight" in name]
