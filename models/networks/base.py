from torch import Tensor, nn


class Network(nn.Module):
    """Maps encoded rows to outputs of shape (members, rows, outputs).

    Only an ensemble has several members; each of its parameters then leads with that dimension.
    """

    def forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        raise NotImplementedError

    def penalised(self) -> list[Tensor]:
        """The parameters that L1 and L2 apply to."""
        return [tensor for name, tensor in self.named_parameters() if "weight" in name]
